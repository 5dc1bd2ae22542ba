"""Stores a campaign's labels as the data set's next version, and trains on them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from defectfarm.console.campaign import Campaign
from defectfarm.console.event_log import EventLog
from defectfarm.data.defects import METADATA
from defectfarm.data.store.datasets import Dataset, versioned
from defectfarm.errors import NotFoundError
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.simulate.job import SimulateJob
from defectfarm.experiments.stored_runs import stored_job
from defectfarm.experiments.train import TrainJob
from defectfarm.farm.runner import run_job
from defectfarm.registry.bundles import BundleRecord
from defectfarm.workspace.runs import Run


def store_labels(name: str) -> Dataset:
    """Who gave each label, and when, goes into its metadata."""
    log = EventLog(Dataset.open(name))
    with log.lock():
        log.refresh()
        dataset = log.dataset
        if (until := max(log.events, default="")) == dataset.record.labelled_until:
            return dataset
        facts = {row: (event.by, event.created.isoformat()) for row, event in log.given.items()}
        columns = [METADATA + "labelled_by", METADATA + "labelled_at"]
        table = dataset.table.assign(label=pd.Series(log.labels, dtype=str))
        table[columns] = pd.DataFrame(facts.values(), list(facts), columns, dtype=str).reindex(
            table.index, fill_value=""
        )
        codes = dataset.record.class_codes
        changes = {
            "classes": sorted(set(log.labels) - {""}),
            "labelled_until": until,
            "class_codes": {log.present_name(old): code for old, code in codes.items()}
            | {kept: code for kept, code in codes.items() if kept in log.classes},
        }
        record = type(dataset.record)(**dataset.record.model_dump(exclude={"created"}) | changes)
        return Dataset.publish(versioned(record, table), table, dataset)


def finish(campaign: Campaign) -> dict[str, Any]:
    dataset = store_labels(campaign.job.dataset)
    of_the_loop = SimulateJob.known_keys().keys() - TrainJob.known_keys().keys()
    shared = {key: value for key, value in campaign.values.items() if key not in of_the_loop}
    return {"version": dataset.record.version} | run_job(load_job(shared | {"kind": "train"}))


def retrain(model: BundleRecord, overrides: Sequence[str]) -> dict[str, Any]:
    """Trains as the model was trained, on all the labels that its data set now has."""
    job = load_job(_job_of(model) | {"promote_as": None}, overrides)
    store_labels(job.dataset)
    return run_job(job)


def _job_of(model: BundleRecord) -> dict[str, Any]:
    with suppress(NotFoundError):
        if (job := stored_job(Run.open(model.origin.run)))["kind"] != "simulate":
            return job
    cut = model.preprocessing
    job = {"kind": "train", "dataset": model.origin.dataset, "model": model.model}
    return (
        model.settings | job | {"crop": cut.crop or "frame", "size": cut.size, "views": cut.views}
    )
