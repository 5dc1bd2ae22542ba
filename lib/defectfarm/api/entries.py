"""Listing, showing and deleting what the workspace holds."""

from typing import Literal

from defectfarm import results

EntryKind = Literal["datasets", "runs", "models"]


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
