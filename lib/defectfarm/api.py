"""Every command as a Python function. Each returns what the command prints with `--json`.

Imports are inside the functions, so that a command pays only for what it uses.
"""

from __future__ import annotations

import getpass
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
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
    """What sources hold, and their problems. `maps` is a page to draw the wafers' clusters on.

    `columns` gives a manifest's own header for ours, and `image` picks among a KLARF defect's
    images, as in `[1, "reference=2"]`. `encoding` is that of text files which are not UTF-8.
    `border` is a margin that no model sees: pixels for all sides, or as in `{"bottom": 120}`.
    """
    from defectfarm.data.borders import Border
    from defectfarm.data.exports import check_is_no_input, drafted
    from defectfarm.data.ingest.reading import read_sources
    from defectfarm.data.ingest.survey import survey

    page, margin = None if maps is None else output_path(maps), Border.of(border) or Border()
    source = read_sources(sources, columns, image, encoding=encoding)
    result = results.InspectResult(survey(source, split_by_lot, border=margin).of_all_rows())
    if page is None:
        return result
    from defectfarm.monitoring.wafer_clusters import inspections
    from defectfarm.reports.clusters import clusters_report

    check_is_no_input(page, source.files())
    facts = {"Sources": ", ".join(map(str, source.named)) or "a DataFrame"}
    with drafted(page) as draft:
        draft.write_text(
            clusters_report(inspections(source.table, eps)).html(facts, "", False), "utf-8"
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
    """`with label(NAME) as address:` serves the labelling page. Overrides are as for `simulate`."""
    from defectfarm.console.app import page
    from defectfarm.console.campaign import Campaign

    return page(Campaign(dataset, overrides), host, port)


def send_batch(
    dataset: str, folder: Path | str, *overrides: str, count: int = 100
) -> results.SentBatch:
    """Writes the next images to label, with a CSV file to fill in."""
    from defectfarm.console.batches import send_out
    from defectfarm.console.campaign import Campaign

    out = output_path(folder)
    return results.SentBatch(send_out(Campaign(dataset, overrides), out, count))


def take_batch(
    dataset: str, file: Path | str, by: str | None = None, encoding: str | None = None
) -> results.TakenBatch:
    """Records the labels of a batch that has been filled in."""
    from defectfarm.console.batches import take_back
    from defectfarm.console.event_log import EventLog
    from defectfarm.data.store.datasets import Dataset

    return results.TakenBatch(
        take_back(EventLog(Dataset.open(dataset)), Path(file), by or getpass.getuser(), encoding)
    )


def finish_labelling(dataset: str, *overrides: str) -> results.FinishedLabelling:
    """Stores the labels as the data set's next version, and trains a model to promote."""
    from defectfarm.console.campaign import Campaign
    from defectfarm.console.finishing import finish

    return results.FinishedLabelling(finish(Campaign(dataset, overrides)))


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
    from defectfarm.errors import UserError
    from defectfarm.workspace.runs import Run

    found = Run.open(run)
    file, status = found.folder / "report.html", found.state().status
    if status != "finished":
        if found.record().kind != "sweep":
            raise UserError(f"The run {run} has no report: its status is {status}.")
        from defectfarm.experiments.stored_runs import stored_work, write_report

        file = found.folder / "partial-report.html"
        write_report(stored_work(found), file.name)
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
) -> results.ModelVersion:
    """Makes a run's best model on validation data, or `unit`, the current version of `model`.

    Without `force`, it refuses one that is worse than the current version or lacks a class.
    Without `precision`, the current version's review setting carries over.
    """
    from defectfarm.farm.head import off_the_head
    from defectfarm.registry import promotion
    from defectfarm.workspace.runs import Run

    bundle = off_the_head(promotion.promote, Run.open(run), model, unit, precision, force)
    return results.ModelVersion(bundle.describe())


def rollback(model: str) -> results.ModelVersion:
    """Makes the version before the current one current again."""
    from defectfarm.registry import versions

    return results.ModelVersion(versions.rollback(model).describe())


def review(
    model: str, precision: float | None = None, below: float | None = None
) -> results.ModelVersion:
    """Moves the confidence under which answers are marked for review, without retraining."""
    from defectfarm.registry import versions

    return results.ModelVersion(versions.set_review(model, precision, below).describe())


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
) -> results.Predictions:
    """Classifies files, arrays, PIL images, lists of them, or the rows of a DataFrame.

    A mapping such as `{"defect": image, "reference": image}` gives a defect's views.
    `position` is for rows that have none.
    `out` is a .csv or .parquet file, or a copy of a KLARF source with its classes as `codes`.
    There, only unclassified defects are filled unless `overwrite` is given.
    Without `listed`, the predictions are only written there and not kept in memory.
    """
    from defectfarm.registry import batch
    from defectfarm.registry.bundles import Bundle
    from defectfarm.registry.outputs import output
    from defectfarm.workspace.progress import with_progress

    target = output_path(out) if out else None
    bundle = Bundle.open(model)
    source = _read_as_stored(sources, columns, image, bundle.record, encoding, to_predict=True)
    table = batch.rows_to_answer(source, position)
    held = batch.frames_in_memory(source, bundle)
    if held or len(table) < batch.ROWS_WORTH_RAY:
        parts = batch.answer_here(bundle, table, held)
    else:
        from defectfarm.farm.predicting import answer_on_ray

        parts = answer_on_ray(bundle, table)
    parts = with_progress(parts, len(table), "classified", lambda part: len(part[0]))
    counts = Counter[str]()
    with output(target, source, bundle.record, codes or {}, overwrite, counts) as write:
        found = batch.tallied(parts, write, listed)
    written = {"out": str(out), **counts} if out else {}
    asked = {"model": model, "version": bundle.record.version, "notes": source.notes}
    return results.Predictions(asked | found | written, passed_over=dict(source.passed_over))


def evaluate(model: str, dataset: str, split: str = "test") -> results.Evaluation:
    """Scores a promoted model on one split of a stored data set, less what it learnt from."""
    from defectfarm.data.store.datasets import Dataset
    from defectfarm.farm.head import off_the_head
    from defectfarm.registry import scoring
    from defectfarm.registry.bundles import Bundle

    bundle = Bundle.open(model)
    scores = off_the_head(scoring.evaluate, bundle, Dataset.open(dataset), split)
    return results.Evaluation(model=model, version=bundle.record.version, **scores)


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
    from defectfarm.registry.bundles import Bundle

    return results.ModelVersion(Bundle.open(name).describe())


def delete(kind: EntryKind, name: str, force: bool = False) -> results.Deleted:
    """Refuses a running run, and a data set that runs still need. Models need neither.

    A data set whose campaign has labels that are not stored takes `force`.
    """
    from defectfarm.errors import UserError
    from defectfarm.registry.bundles import Bundle
    from defectfarm.workspace.runs import Run
    from defectfarm.workspace.storage import home

    entry = show(kind, name)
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
