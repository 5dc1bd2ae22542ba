"""Every command as a Python function. Each returns what the command prints with `--json`.

Imports are inside the functions, so that a command pays only for what it uses.
"""

import getpass
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from defectfarm.workspace.outputs import output_path

Result = dict[str, Any]
EntryKind = Literal["datasets", "runs", "models"]


def inspect(
    *sources: Path | str,
    columns: Mapping[str, str] | None = None,
    image: str | int | None = None,
    split_by_lot: bool = False,
    maps: Path | str | None = None,
    eps: float | None = None,
) -> Result:
    """What sources hold, and their problems. `maps` is a page to draw the wafers' clusters on.

    `columns` gives a manifest's own header for ours, and `image` picks among a KLARF defect's.
    """
    from defectfarm.data.exports import check_is_no_input, drafted
    from defectfarm.data.ingest.sources import read_sources
    from defectfarm.data.ingest.survey import survey

    page = None if maps is None else output_path(maps)
    source = read_sources(sources, columns, image)
    result = survey(source, split_by_lot).of_all_rows()
    if page is None:
        return result
    from defectfarm.monitoring.wafer_clusters import inspections
    from defectfarm.reports.clusters import clusters_report

    check_is_no_input(page, source.files())
    facts = {"Sources": ", ".join(map(str, sources))}
    with drafted(page) as draft:
        draft.write_text(
            clusters_report(inspections(source.table, eps)).html(facts, "", False), "utf-8"
        )
    return result | {"maps": str(maps)}


def import_dataset(
    *sources: Path | str,
    name: str,
    columns: Mapping[str, str] | None = None,
    image: str | int | None = None,
    unit: str | None = None,
    split_by_lot: bool = False,
    skip_bad_rows: bool = False,
    add: bool = False,
    relabel: bool = False,
) -> Result:
    """Copies the images into the workspace and stores their splits.

    `add` makes the next version of an existing data set, and `relabel` also corrects its labels.
    """
    from defectfarm.console.corrections import record_corrections
    from defectfarm.console.event_log import EventLog
    from defectfarm.data.ingest.importing import ImportOptions, store
    from defectfarm.data.ingest.sources import read_sources
    from defectfarm.data.store.datasets import Dataset

    campaign = EventLog(Dataset.open(name)) if add or relabel else None
    if image is None and campaign:
        image = campaign.dataset.record.klarf_image
    options = ImportOptions(unit, split_by_lot, skip_bad_rows, add, relabel)
    source = read_sources(sources, columns, image)
    dataset, found = store(
        source, name, options, unstored=campaign.unstored() if campaign else None
    )
    if campaign and relabel:
        record_corrections(campaign, dataset, source.table)
    changes = {"added": found.added, "relabelled": found.relabelled}
    return {"dataset": dataset.title, "version": dataset.record.version} | changes | found.summary()


def label(
    dataset: str, *overrides: str, host: str = "127.0.0.1", port: int = 8001
) -> AbstractContextManager[str]:
    """`with label(NAME) as address:` serves the labelling page. Overrides are as for `simulate`."""
    from defectfarm.console.app import page
    from defectfarm.console.campaign import Campaign

    return page(Campaign(dataset, overrides), host, port)


def send_batch(dataset: str, folder: Path | str, *overrides: str, count: int = 100) -> Result:
    """Writes the next images to label, with a CSV file to fill in."""
    from defectfarm.console.batches import send_out
    from defectfarm.console.campaign import Campaign

    out = output_path(folder)
    return send_out(Campaign(dataset, overrides), out, count)


def take_batch(dataset: str, file: Path | str, by: str | None = None) -> Result:
    """Records the labels of a batch that has been filled in."""
    from defectfarm.console.batches import take_back
    from defectfarm.console.event_log import EventLog
    from defectfarm.data.store.datasets import Dataset

    return take_back(EventLog(Dataset.open(dataset)), Path(file), by or getpass.getuser())


def finish_labelling(dataset: str, *overrides: str) -> Result:
    """Stores the labels as the data set's next version, and trains a model to promote."""
    from defectfarm.console.campaign import Campaign
    from defectfarm.console.finishing import finish

    return finish(Campaign(dataset, overrides))


def generate(name: str, folder: Path | str) -> Result:
    """Writes a synthetic data set as image files with a manifest."""
    from defectfarm.data import demo

    return {"manifest": str(demo.generate(name, output_path(folder))), "synthetic": True}


def run(
    job: Path | str | Mapping[str, Any] | None,
    *overrides: str,
    resume: str | None = None,
    dry_run: bool = False,
) -> Result:
    """Runs a job file, a shipped job by its name, or a mapping. Overrides look like `filter.eps=5`.

    `resume` goes on with that run, whose own job is used if `job` is None.
    """
    from defectfarm.errors import UserError
    from defectfarm.experiments.loading import load_job
    from defectfarm.workspace.runs import Run

    earlier = Run.open(resume) if resume else None
    if job is None and earlier is None:
        raise UserError("Name a job file, or a run to go on with as --resume RUN.")
    loaded = load_job(earlier.record().job if earlier and job is None else job or {}, overrides)
    from defectfarm.farm.runner import run_job

    return run_job(loaded, earlier, dry_run)


def jobs(out: Path | str | None = None) -> Result:
    """The shipped jobs. With `out`, they are copied into that folder to edit."""
    from defectfarm.shipped import copy_jobs, shipped_jobs

    if out:
        copy_jobs(output_path(out))
    headings = {
        name: file.read_text("utf-8").partition("\n")[0] for name, file in shipped_jobs().items()
    }
    return {"jobs": [{"job": name, "does": text.lstrip("# ")} for name, text in headings.items()]}


def report(run: str) -> Result:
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
    return {"report": str(file), "status": status, "html": file.read_bytes().decode()}


def promote(
    run: str,
    model: str,
    unit: str | None = None,
    precision: float | None = None,
    force: bool = False,
) -> Result:
    """Makes a run's best model on validation data, or `unit`, the current version of `model`.

    Without `force`, it refuses one that is worse than the current version or lacks a class.
    Without `precision`, the current version's review setting carries over.
    """
    from defectfarm.registry import promotion
    from defectfarm.workspace.runs import Run

    return promotion.promote(Run.open(run), model, unit, precision, force).describe()


def rollback(model: str) -> Result:
    """Makes the version before the current one current again."""
    from defectfarm.registry import versions

    return versions.rollback(model).describe()


def review(model: str, precision: float | None = None, below: float | None = None) -> Result:
    """Moves the confidence under which answers are marked for review, without retraining."""
    from defectfarm.registry import versions

    return versions.set_review(model, precision, below).describe()


def export_log(model: str, folder: Path | str) -> Result:
    """Writes the endpoint's log, with the images marked for review as a source to import."""
    from defectfarm.monitoring import prediction_log

    return prediction_log.export(model, output_path(folder))


def predict(
    model: str,
    *sources: Path | str,
    position: tuple[int, int] | None = None,
    columns: Mapping[str, str] | None = None,
    image: str | int | None = None,
    out: Path | str | None = None,
    codes: Mapping[str, int] | None = None,
    listed: bool = True,
    overwrite: bool = False,
) -> Result:
    """Classifies sources. `position` is for rows that have none.

    `out` is a .csv or .parquet file, or a copy of a KLARF source with its classes as `codes`.
    There, only unclassified defects are filled unless `overwrite` is given.
    Without `listed`, the predictions are only written there and not kept in memory.
    """
    from defectfarm.data.ingest.sources import read_sources
    from defectfarm.registry import batch
    from defectfarm.registry.bundles import Bundle
    from defectfarm.registry.outputs import output

    target = output_path(out) if out else None
    bundle = Bundle.open(model)
    source = read_sources(sources, columns, image or bundle.record.klarf_image)
    table = batch.rows_to_answer(source, position)
    if len(table) < batch.ROWS_WORTH_RAY:
        parts = batch.answer_here(bundle, table)
    else:
        from defectfarm.farm.predicting import answer_on_ray

        parts = answer_on_ray(bundle, table)
    counts = Counter[str]()
    with output(target, source, bundle.record, codes or {}, overwrite, counts) as write:
        found = batch.tallied(parts, write, listed)
    written = {"out": str(out), **counts} if out else {}
    return (
        {"model": model, "version": bundle.record.version, "notes": source.notes} | found | written
    )


def evaluate(model: str, dataset: str, split: str = "test") -> Result:
    """Scores a promoted model on one split of a stored data set, less what it learnt from."""
    from defectfarm.data.store.datasets import Dataset
    from defectfarm.registry import scoring
    from defectfarm.registry.bundles import Bundle

    bundle = Bundle.open(model)
    scores = scoring.evaluate(bundle, Dataset.open(dataset), split)
    return {"model": model, "version": bundle.record.version, **scores}


def serve(**settings: Any) -> AbstractContextManager[str]:
    """`with serve() as address:` serves every promoted model. It takes the command's options."""
    from defectfarm.serving import deployment
    from defectfarm.serving.settings import Serving

    return deployment.endpoint(Serving.checked(settings))


def deploy(**settings: Any) -> Result:
    """Like `serve`, but it returns and leaves the endpoint running on the cluster."""
    from defectfarm.serving import deployment
    from defectfarm.serving.settings import Serving

    return {"address": deployment.deploy(Serving.checked(settings))}


def stop_serving() -> Result:
    from defectfarm.serving import deployment

    deployment.stop()
    return {"stopped": True}


def datasets() -> Result:
    from defectfarm.data.store.records import DatasetRecord

    return {"datasets": [record.describe() for record in DatasetRecord.all()]}


def runs() -> Result:
    from defectfarm.workspace.runs import Run

    return {"runs": sorted((run.overview() for run in Run.all()), key=lambda run: run["created"])}


def models() -> Result:
    from defectfarm.registry.bundles import Bundle

    return {"models": [Bundle.open(name).describe() for name in Bundle.names()]}


def show(shelf: EntryKind, name: str) -> Result:
    """All that is recorded of one data set, run or model."""
    if shelf == "datasets":
        from defectfarm.console.event_log import EventLog
        from defectfarm.data.defects import tally
        from defectfarm.data.store.datasets import Dataset

        dataset = Dataset.open(name)
        versions = [record.version for record in dataset.versions()]
        extra = {"unstored_labels": len(EventLog(dataset).unstored()), "versions": versions}
        return dataset.record.describe() | tally(dataset.table) | extra
    if shelf == "runs":
        from defectfarm.workspace.runs import Run

        return Run.open(name).describe()
    from defectfarm.registry.bundles import Bundle

    return Bundle.open(name).describe()


def delete(shelf: EntryKind, name: str, force: bool = False) -> Result:
    """Refuses a running run, and a data set that runs still need. Models need neither.

    A data set whose campaign has labels that are not stored takes `force`.
    """
    from defectfarm.errors import UserError
    from defectfarm.registry.bundles import Bundle
    from defectfarm.workspace.runs import Run
    from defectfarm.workspace.storage import home

    entry = show(shelf, name)
    if entry.get("status") == "running":
        raise UserError(f"The run {name} is still running. Stop it first.")
    users = [run.id for run in Run.all() if shelf == "datasets" and run.record().reads(name)]
    if users:
        raise UserError(f"These runs need {name!r}. Delete them first: {', '.join(users)}.")
    if (labels := entry.get("unstored_labels")) and not force:
        raise UserError(
            f"{name!r} has {labels:,} labels that only its campaign holds. `defectfarm label "
            f"{name} --finish` stores them, and --force deletes them with the data set."
        )
    if shelf == "datasets":
        Bundle.migrate_all()
    folder = home() / shelf / name
    for index in folder.children():  # indexes first, so that a half-deleted entry is not listed
        if index.name.endswith(".json"):
            index.delete()
    folder.delete()
    return {"deleted": str(folder)}
