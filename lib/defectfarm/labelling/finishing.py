"""Stores a campaign's labels as the data set's next version, and trains on them."""

from typing import Any

import pandas as pd

from defectfarm.data.datasets import Dataset, versioned
from defectfarm.data.sources import METADATA
from defectfarm.experiments.simulate import SimulateJob
from defectfarm.experiments.train import TrainJob
from defectfarm.farm.runner import run_job
from defectfarm.labelling.ledger import Ledger


def store_labels(name: str) -> Dataset:
    """Who gave each label, and when, goes into its metadata."""
    ledger = Ledger(dataset := Dataset.open(name))
    with ledger.lock():
        ledger.refresh()
        if (until := max(ledger.events, default="")) == dataset.record.labelled_until:
            return dataset
        facts = {row: (event.by, event.created.isoformat()) for row, event in ledger.given.items()}
        columns = [METADATA + "labelled_by", METADATA + "labelled_at"]
        table = dataset.table.assign(label=pd.Series(ledger.labels, dtype=str))
        table[columns] = pd.DataFrame(facts.values(), list(facts), columns, dtype=str).reindex(
            table.index, fill_value=""
        )
        codes = dataset.record.class_codes
        changes = {
            "classes": sorted(set(ledger.labels) - {""}),
            "labelled_until": until,
            "class_codes": {ledger.present_name(old): code for old, code in codes.items()}
            | {kept: code for kept, code in codes.items() if kept in ledger.classes},
        }
        record = type(dataset.record)(**dataset.record.model_dump(exclude={"created"}) | changes)
        return Dataset.publish(versioned(record, table), table, dataset)


def finish(job: SimulateJob) -> dict[str, Any]:
    dataset = store_labels(job.dataset)
    shared = job.model_fields_set & set(TrainJob.model_fields) - {"kind"}
    return {"version": dataset.record.version} | run_job(TrainJob(**job.model_dump(include=shared)))
