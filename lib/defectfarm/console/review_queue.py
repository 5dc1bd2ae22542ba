"""Brings the defects that models have queued into their data set, and reads the audits back."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.console.event_log import EventLog
from defectfarm.data.defects import METADATA
from defectfarm.data.ingest.audit import near_duplicates
from defectfarm.data.ingest.importing import ImportOptions, store
from defectfarm.data.ingest.reading import read_sources
from defectfarm.data.ingest.sources import Source
from defectfarm.data.ingest.survey import survey
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import StorageError, UserError
from defectfarm.evaluation import bounds
from defectfarm.monitoring import prediction_log
from defectfarm.registry.bundles import Bundle, BundleRecord
from defectfarm.wording import counted

_COLUMNS = ["queued_by", "reason", "predicted", "confidence"]


def take_in(name: str) -> list[str]:
    """Adds the queues of the data set's models to its train split, and says what happened."""
    notes = []
    for model in filter(prediction_log.exists, Bundle.names()):
        if Bundle.open(model).record.origin.dataset == name:
            with tempfile.TemporaryDirectory() as folder:
                exported = prediction_log.export(model, Path(folder))
                manifests = [exported["manifest"], *exported.get("other_manifests", [])]
                for manifest in manifests if exported["images"] else ():
                    notes += _add(name, model, Path(manifest))
    return notes


def _add(name: str, model: str, manifest: Path) -> list[str]:
    try:
        dataset = Dataset.open(name)
        source, trial = (read_sources([manifest], views=dataset.record.views) for _ in range(2))
        copies = source.table.origin.isin(_copies_of_held_out_images(trial, dataset))
        source.refuse(copies, "it is a copy of a validation or test image")
        added = store(source, name, ImportOptions(skip_bad_rows=True, add=True))[1].added
    except StorageError:
        raise
    except UserError as error:
        return [f"Defects that {model} queued stay in its log. {error}"]
    notes = [f"{counted(added, 'defect')} from the review queue of {model} joined {name}."]
    left = source.table.problem[source.table.problem != ""]
    if len(left):
        notes.append(
            f"The log of {model} keeps {counted(len(left), 'defect')} that cannot join the train "
            f"split. For the first, {left.iloc[0]}."
        )
    return notes[not added :]


def _copies_of_held_out_images(source: Source, dataset: Dataset) -> pd.Series:
    """The origins of those that were saved or sent again, and so have other bytes."""
    table = survey(
        source, dataset.record.split_by_lot, onto=dataset, border=dataset.record.border
    ).table
    frames = table.drop_duplicates("frame")
    pairs = near_duplicates(frames.thumbnail)
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    copies = pairs[(frames.split != "train").to_numpy(bool)[pairs[:, 1]], 0]
    return table.origin[table.frame.isin(frames.frame.iloc[copies])]


def queued(dataset: Dataset) -> pd.DataFrame:
    """The train split's rows that came from a review queue, with what their model said."""
    table, columns = dataset.table, [METADATA + name for name in _COLUMNS]
    is_queued = (table.get(columns[0], "") != "") & (table.split == "train")
    rows = table[is_queued].reindex(columns=columns, fill_value="").set_axis(_COLUMNS, axis=1)
    return rows.assign(confidence=pd.to_numeric(rows.confidence, "coerce").fillna(0))


def audit(record: BundleRecord, log: EventLog | None = None) -> dict[str, Any]:
    """How often people agreed with the accepted answers that were drawn at random."""
    none = {"labelled": 0, "precision": None, "precision_interval": None}
    if not Dataset.exists(record.origin.dataset):
        return none
    log = log or EventLog(Dataset.open(record.origin.dataset))
    rows = queued(dataset := log.dataset)
    rows = rows[(rows.queued_by == record.name) & (rows.reason == "audit")]
    rows = rows[log.labels[rows.index] != ""]
    if rows.empty:
        return none
    pairs = zip(rows.predicted, log.labels[rows.index], strict=True)
    right = [
        given == log.present_name(said) or record.class_of(given) == said for said, given in pairs
    ]
    found = bounds.interval(np.array(right), pd.factorize(dataset.table.block[rows.index])[0])
    interval = [found.low, found.high]
    return {"labelled": len(rows), "precision": found.mean, "precision_interval": interval}
