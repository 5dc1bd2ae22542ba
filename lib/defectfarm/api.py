"""Every command as a Python function. Each returns what the command prints with `--json`.

Imports are inside the functions, so that a command pays only for what it uses.
"""

from __future__ import annotations

import getpass
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from defectfarm import results
from defectfarm.workspace.outputs import output_path

if TYPE_CHECKING:
    from defectfarm.data.borders import BorderChoice
    from defectfarm.data.ingest.memory import Given, Listing
    from defectfarm.data.ingest.sources import Source
    from defectfarm.data.ingest.views import ImageChoice
    from defectfarm.data.store.records import DatasetRecord
    from defectfarm.registry.bundles import BundleRecord

JobSource = Path | str | Mapping[str, Any] | None
EntryKind = Literal["datasets", "runs", "models"]


def inspect(
    *sources: Listing,
    columns: Mapping[str, str] | None = None,
    image: ImageChoice = None,
    split_by_lot: bool = False,
    maps: Path | str | None = None,
    eps: float | None = None,
    encoding: str | None = None,
    border: BorderChoice = None,
) -> results.InspectResult:
    """What sources hold, and their problems. `maps` is a page to write their lot report to.

    `columns` gives a manifest's own header for ours, and `image` picks among a KLARF defect's
    images, as in `[1, "reference=2"]`. `encoding` is that of text files which are not UTF-8.
    `border` is a margin that no model sees: pixels for all sides, or as in `{"bottom": 120}`.
    """
    from defectfarm.data.borders import Border
    from defectfarm.data.exports import check_is_no_input
    from defectfarm.data.ingest.reading import read_sources
    from defectfarm.data.ingest.survey import survey

    page, margin = None if maps is None else output_path(maps), Border.of(border) or Border()
    source = read_sources(sources, columns, image, encoding=encoding)
    result = results.InspectResult(survey(source, split_by_lot, border=margin).of_all_rows())
    if page is None:
        return result
    from defectfarm.reports.lot import lot_report, own_pictures

    check_is_no_input(page, source.files())
    lot_report(source, partial(own_pictures, margin), eps=eps).write(
        page, {"Sources": source.title}
    )
    return results.InspectResult(result, maps=str(maps))


def import_dataset(
    *sources: Listing,
    name: str,
    columns: Mapping[str, str] | None = None,
    image: ImageChoice = None,
    unit: str | None = None,
    split_by_lot: bool = False,
    skip_bad_rows: bool = False,
    add: bool = False,
    relabel: bool = False,
    encoding: str | None = None,
    border: BorderChoice = None,
) -> results.ImportResult:
    """Copies the images into the workspace and stores their splits.

    `add` makes the next version of an existing data set, and `relabel` also corrects its labels.
    """
    from defectfarm.console.corrections import record_corrections
    from defectfarm.console.event_log import EventLog
    from defectfarm.data.borders import Border
    from defectfarm.data.ingest.importing import ImportOptions, store
    from defectfarm.data.ingest.reading import read_sources
    from defectfarm.data.store.datasets import Dataset

    campaign = EventLog(Dataset.open(name)) if add or relabel else None
    options = ImportOptions(unit, split_by_lot, skip_bad_rows, add, relabel, Border.of(border))
    if campaign:
        source = _read_as_stored(sources, columns, image, campaign.dataset.record, encoding)
    else:
        source = read_sources(sources, columns, image, encoding=encoding)
    dataset, found = store(
        source, name, options, unstored=campaign.unstored() if campaign else None
    )
    if campaign and relabel:
        record_corrections(campaign, dataset, source.table)
    changes = {"added": found.added, "relabelled": found.relabelled}
    stored = {"dataset": dataset.title, "version": dataset.record.version}
    return results.ImportResult(stored | changes | found.of_stored_rows())


def _read_as_stored(
    sources: Sequence[Given],
    columns: Mapping[str, str] | None,
    image: ImageChoice,
    record: DatasetRecord | BundleRecord,
    encoding: str | None,
    to_predict: bool = False,
) -> Source:
    """Reads the views that a data set or a model has, from the same KLARF images."""
    from defectfarm.data.ingest.reading import read_sources
    from defectfarm.data.ingest.views import as_trained

    further = {view: one for view, one in record.klarf_views.items() if view in record.views}
    choices = as_trained(image, record.klarf_image, further)
    return read_sources(
        sources, columns, choices, record.views, encoding=encoding, to_predict=to_predict
    )


def label(
    dataset: str, *overrides: str, host: str = "127.0.0.1", port: int = 8001
) -> AbstractContextManager[str]:
    """`with label(NAME) as address:` serves the console, opened on that data set's labelling.

    Overrides are as for `simulate`.
    """
    from defectfarm.console import app
    from defectfarm.console.campaign import Campaign

    return app.console(host, port, Campaign.open(dataset, overrides))


def console(host: str = "127.0.0.1", port: int = 8001) -> AbstractContextManager[str]:
    """`with console() as address:` serves the site for labels, data sets, runs and models."""
    from defectfarm.console import app

    return app.console(host, port)


def send_batch(
    dataset: str, folder: Path | str, *overrides: str, count: int = 100
) -> results.SentBatch:
    """Writes the next images to label, with a CSV file to fill in."""
    from defectfarm.console.batches import send_out
    from defectfarm.console.campaign import Campaign

    out = output_path(folder)
    return results.SentBatch(send_out(Campaign.open(dataset, overrides), out, count))


def take_batch(
    dataset: str,
    file: Path | str,
    by: str | None = None,
    encoding: str | None = None,
    new_classes: Sequence[str] = (),
    overwrite: bool = False,
) -> results.TakenBatch:
    """Records the labels of a batch that has been filled in.

    Labels that were given on the page since it went out stay, unless `overwrite` is given.
    `new_classes` are taken although they look like slips.
    """
    from defectfarm.console.batches import take_back
    from defectfarm.console.event_log import EventLog
    from defectfarm.data.store.datasets import Dataset

    log, who = EventLog(Dataset.open(dataset)), by or getpass.getuser()
    return results.TakenBatch(take_back(log, Path(file), who, encoding, new_classes, overwrite))


def finish_labelling(dataset: str, *overrides: str) -> results.FinishedLabelling:
    """Stores the labels as the data set's next version, and trains a model to promote."""
    from defectfarm.console.campaign import Campaign
    from defectfarm.console.finishing import finish

    return results.FinishedLabelling(finish(Campaign.open(dataset, overrides)))


def generate(name: str, folder: Path | str) -> results.Generated:
    """Writes a synthetic data set as image files with a manifest."""
    from defectfarm.data import demo

    return results.Generated(manifest=str(demo.generate(name, output_path(folder))), synthetic=True)


@overload
def run(
    job: JobSource = None,
    *overrides: str,
    resume: str | None = None,
    dry_run: Literal[False] = False,
    **settings: Any,
) -> results.RunResult: ...


@overload
def run(
    job: JobSource = None,
    *overrides: str,
    resume: str | None = None,
    dry_run: bool,
    **settings: Any,
) -> results.RunResult | results.DryRun: ...


def run(
    job: JobSource = None,
    *overrides: str,
    resume: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> results.RunResult | results.DryRun:
    """Runs a job file, a shipped job by its name, a mapping, or the keyword settings alone.

    Overrides look like `"filter.eps=5"`, and settings like `epochs=2` or `filter={"eps": 5}`.
    `resume` goes on with that run, whose own job is used if `job` is None.
    """
    from defectfarm.errors import UserError
    from defectfarm.experiments.loading import load_job
    from defectfarm.workspace.runs import Run

    earlier = Run.open(resume) if resume else None
    if job is None and earlier is None and not settings:
        raise UserError("Name a job file, or a run to go on with as --resume RUN.")
    base = job or {}
    if earlier and job is None:
        from defectfarm.experiments.stored_runs import stored_job

        base = stored_job(earlier)
    loaded = load_job(base, overrides, settings)
    from defectfarm.farm.runner import run_job

    result = run_job(loaded, earlier, dry_run)
    return results.DryRun(result) if dry_run else results.RunResult(result)


def jobs(out: Path | str | None = None) -> results.Jobs:
    """The shipped jobs. With `out`, they are copied into that folder to edit."""
    from defectfarm.shipped import copy_jobs, shipped_jobs

    if out:
        copy_jobs(output_path(out))
    headings = {
        name: file.read_text("utf-8").partition("\n")[0] for name, file in shipped_jobs().items()
    }
    return results.Jobs(
        jobs=[{"job": name, "does": text.lstrip("# ")} for name, text in headings.items()]
    )


def report(run: str) -> results.ReportResult:
    """A run's report, as `html` and as its place. An unfinished sweep's is drawn now."""
    from defectfarm.workspace.runs import Run

    found = Run.open(run)
    file, status = found.folder / "report.html", found.state().status
    if status != "finished":
        from defectfarm.experiments.stored_runs import report_file  # it needs torch

        file = report_file(found)
    return results.ReportResult(report=str(file), status=status, html=file.read_bytes().decode())


def fetch(run: str, *parts: str, out: Path | str) -> results.Fetched:
    """Copies a run's tables, report and job into an empty folder.

    `parts` names other files or folders of the run instead, such as `logs` or `units/seed0`.
    """
    from defectfarm.workspace.runs import Run

    return results.Fetched(out=str(out), files=Run.open(run).copy_to(output_path(out), parts))


def promote(
    run: str,
    model: str,
    unit: str | None = None,
    precision: float | None = None,
    force: bool = False,
    *,
    killers: Sequence[str] | None = None,
    escape_rate: float | None = None,
    unfamiliar_share: float | None = None,
    by: str | None = None,
    reason: str | None = None,
) -> results.ModelVersion:
    """Makes a run's best model on validation data, or `unit`, the current version of `model`.

    Without `force`, it refuses one that is shown to be worse, or that lacks a class.
    The review settings are those of `review`, and the current version's carry over.
    """
    from defectfarm.farm.head import off_the_head
    from defectfarm.registry import promotion
    from defectfarm.registry.history import Change
    from defectfarm.workspace.runs import Run

    change = Change.of("promote", by, reason, force)
    bundle, comparison = off_the_head(
        promotion.promote,
        Run.open(run),
        model,
        change,
        unit,
        precision=precision,
        killers=killers,
        escape_rate=escape_rate,
        unfamiliar_share=unfamiliar_share,
    )
    return results.ModelVersion(bundle.describe(), comparison=comparison)


def rollback(model: str, by: str | None = None, reason: str | None = None) -> results.ModelVersion:
    """Makes the version before the current one current again."""
    from defectfarm.registry import versions
    from defectfarm.registry.history import Change

    change = Change.of("rollback", by, reason)
    return results.ModelVersion(versions.rollback(model, change).describe())


def review(
    model: str,
    precision: float | None = None,
    below: float | None = None,
    *,
    killers: Sequence[str] | None = None,
    escape_rate: float | None = None,
    unfamiliar_share: float | None = None,
    by: str | None = None,
    reason: str | None = None,
) -> results.ModelVersion:
    """Changes which answers are marked for review, without retraining.

    At most `escape_rate` of each killer class's defects pass as another class.
    `unfamiliar_share` of the known defects are marked, so that new kinds are caught.
    """
    from defectfarm.registry import versions
    from defectfarm.registry.history import Change

    asked = {"precision": precision, "below": below, "killers": killers}
    asked |= {"escape_rate": escape_rate, "unfamiliar_share": unfamiliar_share}
    bundle = versions.set_review(model, asked, Change.of("review", by, reason))
    return results.ModelVersion(bundle.describe())


def retrain(model: str, *overrides: str, report: Path | str | None = None) -> results.Retrained:
    """Stores the new labels of a model's data set, trains again, and compares the two.

    It promotes nothing. Overrides are as for `run`, and `report` is as for `evaluate`.
    """
    from defectfarm.console import finishing
    from defectfarm.registry.bundles import Bundle
    from defectfarm.workspace.runs import Run

    page = output_path(report) if report else None
    run = finishing.retrain(Bundle.named(model).record, overrides)["run"]
    compared = evaluate(run, Run.open(run).record().dataset, "validation", model, page)
    promotion = f"defectfarm promote {run} --as {model.partition('@')[0]}"
    return results.Retrained(compared, run=run, to_promote=promotion)


def monitor(
    model: str,
    hours: float = 24,
    lot: str | None = None,
    step: str | None = None,
    tool: str | None = None,
) -> results.Monitored:
    """The alarms of what the endpoint and `watch` have answered, and the precision of audits."""
    from defectfarm.console.review_queue import audit
    from defectfarm.monitoring import windows
    from defectfarm.registry.bundles import Bundle

    record = Bundle.named(model).record
    only = {"version": model.partition("@")[2] or None, "lot": lot, "step": step, "tool": tool}
    found = windows.judge(record.name, windows.counted(record.name, hours, only))
    asked = {"model": record.name, "version": record.version, "hours": hours}
    return results.Monitored(asked | found, audit=audit(record))


def export_log(model: str, folder: Path | str) -> results.LogExport:
    """Writes the endpoint's log, with the images marked for review as a source to import."""
    from defectfarm.monitoring import prediction_log

    return results.LogExport(prediction_log.export(model, output_path(folder)))


def predict(
    model: str,
    *sources: Given,
    position: tuple[int, int] | None = None,
    columns: Mapping[str, str] | None = None,
    image: ImageChoice = None,
    out: Path | str | None = None,
    codes: Mapping[str, int] | None = None,
    listed: bool = True,
    overwrite: bool = False,
    encoding: str | None = None,
    report: Path | str | None = None,
    review_code: int | None = None,
) -> results.Predictions:
    """Classifies files, arrays, PIL images, lists of them, or the rows of a DataFrame.

    A mapping such as `{"defect": image, "reference": image}` gives a defect's views.
    `position` is for rows that have none.
    `out` is a .csv or .parquet file, or a copy of a KLARF source with its classes as `codes`.
    There, only unclassified defects are filled unless `overwrite` is given, and those that are
    marked get `review_code`. Without `listed`, the predictions are not kept in memory.
    `report` is a page to write the lot's report to.
    """
    from defectfarm.registry.batch import rows_to_answer
    from defectfarm.registry.bundles import Bundle
    from defectfarm.registry.outputs import KlarfOptions
    from defectfarm.serving.lots import Classification

    outs, page = [output_path(out)] if out else [], output_path(report) if report else None
    bundle = Bundle.named(model)
    source = _read_as_stored(sources, columns, image, bundle.record, encoding, to_predict=True)
    work = Classification(bundle, source, rows_to_answer(source, position))
    found = work.run(outs, KlarfOptions(codes or {}, overwrite, review_code), page, listed)
    written = {name: str(path) for name, path in (("out", out), ("report", report)) if path}
    asked = {"model": bundle.record.name}
    return results.Predictions(asked | found | written, passed_over=dict(source.passed_over))


def watch(
    model: str,
    inbox: Path | str,
    out: Path | str,
    *,
    image: ImageChoice = None,
    codes: Mapping[str, int] | None = None,
    overwrite: bool = False,
    review_code: int | None = None,
    encoding: str | None = None,
    stop: threading.Event | None = None,
    **settings: Any,
) -> Iterator[results.WatchedLot]:
    """`for lot in watch(...)` classifies the KLARF files that land in `inbox`, until `stop` is set.

    It takes the command's other options as `settings`, such as `once=True`.
    """
    from defectfarm.registry.outputs import KlarfOptions
    from defectfarm.serving.settings import Watching
    from defectfarm.serving.watch import Watcher

    def read(klarf: Path, record: BundleRecord) -> Source:
        return _read_as_stored([klarf], None, image, record, encoding, to_predict=True)

    options, folder = KlarfOptions(codes or {}, overwrite, review_code), Path(inbox).expanduser()
    watcher = Watcher(model, folder, output_path(out), read, options, Watching.checked(settings))
    return map(results.WatchedLot, watcher.events(stop or threading.Event()))


def evaluate(
    model: str,
    dataset: str,
    split: str = "test",
    against: str | None = None,
    report: Path | str | None = None,
) -> results.Evaluation:
    """Scores a model on one split of a stored data set, or on `all`, less what it learnt from.

    `model` and `against` are each NAME, NAME@VERSION or a run's id. `report` is a page to write.
    """
    from defectfarm.data.store.datasets import Dataset
    from defectfarm.farm.head import off_the_head
    from defectfarm.registry.contenders import evaluate_by_name

    page = output_path(report) if report else None
    found = off_the_head(evaluate_by_name, model, Dataset.open(dataset), split, against)
    if page:
        from defectfarm.reports.evaluation import evaluation_report

        facts = {"Model": model, "Rival": against or "none", "Data set": found["dataset"]}
        synthetic = Dataset.open(dataset).record.synthetic
        evaluation_report(found).write(page, facts | {"Split": split}, synthetic)
    return results.Evaluation(found | ({"report": str(report)} if report else {}))


def serve(**settings: Any) -> AbstractContextManager[str]:
    """`with serve() as address:` serves every promoted model. It takes the command's options."""
    from defectfarm.serving import deployment
    from defectfarm.serving.settings import Serving

    return deployment.endpoint(Serving.checked(settings))


def deploy(**settings: Any) -> results.Deployed:
    """Like `serve`, but it returns and leaves the endpoint running on the cluster."""
    from defectfarm.serving import deployment
    from defectfarm.serving.settings import Serving

    return results.Deployed(address=deployment.deploy(Serving.checked(settings)))


def stop_serving() -> results.Stopped:
    from defectfarm.serving import deployment

    deployment.stop()
    return results.Stopped(stopped=True)


def datasets() -> results.Datasets:
    from defectfarm.data.store.records import DatasetRecord

    return results.Datasets(datasets=[record.describe() for record in DatasetRecord.all()])


def runs() -> results.Runs:
    from defectfarm.workspace.runs import Run
    from defectfarm.workspace.storage import read_each

    overviews = read_each(Run.all(), Run.overview)
    return results.Runs(runs=sorted(overviews, key=lambda run: run["created"]))


def models() -> results.Models:
    from defectfarm.registry.bundles import Bundle

    bundles = map(Bundle.open, Bundle.names())
    return results.Models(models=[results.ModelVersion(bundle.describe()) for bundle in bundles])


def show(kind: EntryKind, name: str) -> results.Fields:
    """All that is recorded of one data set, run or model."""
    if kind == "datasets":
        from defectfarm.console.event_log import EventLog
        from defectfarm.data.defects import tally
        from defectfarm.data.store.datasets import Dataset

        dataset = Dataset.open(name)
        versions = [record.version for record in dataset.versions()]
        extra = {"unstored_labels": len(EventLog(dataset).unstored()), "versions": versions}
        return results.Fields(dataset.record.describe() | tally(dataset.table) | extra)
    if kind == "runs":
        from defectfarm.workspace.runs import Run

        return results.Fields(Run.open(name).describe())
    from defectfarm.registry import history
    from defectfarm.registry.bundles import Bundle

    bundle = Bundle.named(name)
    changes = history.changes(Bundle.model_folder(bundle.record.name))
    return results.ModelVersion(bundle.describe(), history=changes)


def delete(kind: EntryKind, name: str, force: bool = False) -> results.Deleted:
    """Refuses a running run, and a data set that runs still need. Models need neither.

    A data set whose campaign has labels that are not stored takes `force`.
    """
    from defectfarm.errors import UserError
    from defectfarm.registry.bundles import Bundle
    from defectfarm.workspace.runs import Run
    from defectfarm.workspace.storage import checked_name, home

    entry = show(kind, checked_name(name, kind.removesuffix("s")))
    if entry.get("status") == "running":
        raise UserError(f"The run {name} is still running. Stop it first.")
    users = [run.id for run in Run.all() if kind == "datasets" and run.record().reads(name)]
    if users:
        raise UserError(f"These runs need {name!r}. Delete them first: {', '.join(users)}.")
    if (labels := entry.get("unstored_labels")) and not force:
        raise UserError(
            f"{name!r} has {labels:,} labels that only its campaign holds. `defectfarm label "
            f"{name} --finish` stores them, and --force deletes them with the data set."
        )
    if kind == "datasets":
        Bundle.migrate_all()
    folder = home() / kind / name
    for index in folder.children():  # indexes first, so that a half-deleted entry is not listed
        if index.name.endswith(".json"):
            index.delete()
    folder.delete()
    return results.Deleted(deleted=str(folder))
