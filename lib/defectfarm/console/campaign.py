"""Who is shown which defect next, and how far the campaign has come."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from defectfarm.console.event_log import EventLog, campaign_folder
from defectfarm.console.query_selector import Selection
from defectfarm.console.review_queue import queued, take_in
from defectfarm.data.store.datasets import Dataset, Rows, shuffled
from defectfarm.errors import UserError
from defectfarm.evaluation.bounds import interval
from defectfarm.experiments.loading import job_values, load_job
from defectfarm.experiments.simulate.job import SimulateJob
from defectfarm.models.registry import model_class
from defectfarm.workspace.outputs import say
from defectfarm.workspace.records import Record

CHECKED_SHARE = 0.15
_LEASE_SECONDS = 90
_FEWEST_CHECKS = 5

Purpose = Literal["query", "check", "second look", "review", "audit"]


class CampaignRecord(Record):
    job: dict[str, Any]
    """Its settings, as those of a `simulate` job."""


@dataclass(frozen=True)
class _Lease:
    tab: str
    until: float


class Campaign:
    """Callers hold `lock`."""

    @classmethod
    def open(cls, name: str, overrides: Sequence[str] = ()) -> Campaign:
        """With the defects that its models have queued."""
        for note in take_in(name):
            say(note)
        return cls(EventLog(Dataset.open(name)), overrides)

    def __init__(self, log: EventLog, overrides: Sequence[str] = ()) -> None:
        self.log, self.dataset, self.lock = log, log.dataset, threading.RLock()
        self.values = campaign_values(self.dataset, overrides)
        self.job = _checked_job(self.dataset, self.values)
        if overrides:
            CampaignRecord(job=self.values).save(campaign_folder(self.dataset) / "campaign.json")
        for note in self.job.notes():
            say(note)
        log.fix_keys()
        self.selection, self.selection_number, self.activity = Selection(), 0, ""
        self.run: str | None = None
        self._splits = self.dataset.table.split.array
        self._checks = shuffled(self.dataset.rows("validation"), self.job.seed)
        self._shuffled = shuffled(self.dataset.rows("train"), self.job.seed)
        self._leases: dict[int, _Lease] = {}
        queue = queued(self.dataset)
        self._audits = set(queue.index[queue.reason == "audit"].tolist())
        answers = zip(queue.predicted.tolist(), queue.confidence.tolist(), strict=True)
        self._queued = dict(zip(queue.index.tolist(), answers, strict=True))

    def take(self, selection: Selection) -> None:
        self.selection, self.selection_number = selection, self.selection_number + 1

    def suggestion(self, row: int) -> tuple[str, float] | None:
        """None for a random check or an audit, whose label must not lean on the model."""
        if self._splits[row] != "train" or row in self._audits:
            return None
        served = None if self.log.labels[row] else self._queued.get(row)
        found = served or self.selection.suggestions.get(row)
        name = self.log.present_name(found[0]) if found else None
        is_rejected = name in [*map(self.log.present_name, self.log.rejected.get(row, ()))]
        return (name, found[1]) if found and name in self.log.classes and not is_rejected else None

    def is_open(self, row: int) -> bool:
        return bool(self._splits[row] != "test")

    def purpose(self, row: int) -> Purpose:
        if self._splits[row] == "validation":
            return "check"
        if self.log.labels[row] and row in self.selection.doubted:
            return "second look"
        return "audit" if row in self._audits else "review" if row in self._queued else "query"

    def hand_out(
        self, tab: str, held: list[int], count: int, suggested: str | None = None
    ) -> list[int]:
        """Rows that nobody else holds. With `suggested`, only those that look like that class."""
        now, log = time.monotonic(), self.log
        self._leases = {
            row: lease
            for row, lease in self._leases.items()
            if lease.tab != tab and lease.until > now
        }
        lease = _Lease(tab, now + _LEASE_SECONDS)
        self._leases |= dict.fromkeys(held, lease)

        has_label = log.codes() >= 0

        def free(rows: Sequence[int] | Rows, is_labelled: bool = False) -> Iterator[int]:
            listed = np.asarray(rows, np.int64)
            for row in map(int, listed[has_label[listed] == is_labelled]):
                if row not in self._leases and row not in log.skipped:
                    yield row

        queries, others, checks = (
            free([*self._queued, *self.selection.queue]),
            free(self._shuffled),
            free(self._checks),
        )
        alike = free(self._likeliest(suggested) if suggested else [])
        doubted = free(self._doubted() if not any(log.labels[held]) else [], is_labelled=True)
        is_taken = has_label.copy()
        is_taken[list(self._leases)] = True
        checked, asked = is_taken[self._checks].sum(), is_taken[self._shuffled].sum()
        found: list[int] = []
        while len(found) < count:
            is_check_due = checked + 1 <= CHECKED_SHARE * (checked + asked + 1)
            order = (
                [checks] * int(is_check_due)
                + [doubted] * (not found)
                + [queries, others, checks, doubted]
            )
            picks = (row for source in ([alike] if suggested else order) for row in source)
            if (row := next(picks, None)) is None:
                break
            found.append(row)
            self._leases[row] = lease
            is_check = self._splits[row] == "validation"
            checked, asked = checked + is_check, asked + (not is_check)
        return found

    def _likeliest(self, name: str) -> list[int]:
        """In the order of the queue, but those that are more likely right than wrong come first."""
        found = ((row, self.suggestion(row)) for row in [*self._queued, *self.selection.queue])
        chances = {row: hint[1] for row, hint in found if hint and hint[0] == name}
        return sorted(chances, key=lambda row: chances[row] < 0.5)

    def _doubted(self) -> list[int]:
        """A label that was given twice stands."""
        log = self.log
        return [
            row
            for row, label in self.selection.doubted.items()
            if log.labels[row] == log.present_name(label)
            and log.looks[row] < 1 + (not self.dataset.table.label.iat[row])
        ]

    def status(self) -> dict[str, Any]:
        log, selection = self.log, self.selection
        log.fix_keys()
        codes = log.codes()
        keys = {name: key for key, name in enumerate(log.keys)}
        open_rows = np.concatenate([self._shuffled, self._checks])
        counts = np.bincount(codes[open_rows] + 1, minlength=len(log.classes) + 1).tolist()
        return {
            "dataset": self.dataset.title,
            "classes": sorted(
                (
                    {"name": n, "count": c, "key": keys[n]}
                    for n, c in zip(log.classes, counts[1:], strict=True)
                ),
                key=lambda entry: keys[str(entry["name"])],
            ),
            "stored": log.dataset.record.labelled_until,
            "labelled": sum(counts[1:]),
            "left": counts[0],
            "queued": sum(not log.labels[row] for row in self._queued),
            "skipped": sum(not log.labels[row] for row in log.skipped),
            "accuracy": self._accuracy(),
            "has_checks": bool(len(self._checks)),
            "trained_on": selection.labels,
            "model": selection.model,
            "because": selection.because,
            "stop": selection.stop,
            "activity": self.activity,
            "advice": self.selection_number,
            "run": self.run,
        }

    def _accuracy(self) -> dict[str, float] | None:
        """On the random checks alone, with a 95% interval."""
        log, predictions = self.log, self.selection.suggestions
        names = {name: log.present_name(name) for name in self.selection.classes}
        rows = self._checks[log.codes()[self._checks] >= 0].tolist() if predictions else []
        rows = [row for row in rows if row in predictions]
        right = [names[predictions[row][0]] == log.labels[row] for row in rows]
        if len(right) < _FEWEST_CHECKS:
            return None
        found = interval(np.array(right), log.dataset.table.block.to_numpy()[rows])
        return {**vars(found), "checks": len(right)}


def campaign_values(dataset: Dataset, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The keys that were given for it. Those that are given once hold on later days too."""
    file = campaign_folder(dataset) / "campaign.json"
    stored = CampaignRecord.load(file).job if file.exists() else {}
    fixed = {"kind": "simulate", "dataset": dataset.record.name, "arms": {"default": {}}}
    values = job_values(stored | fixed, overrides)
    if any(values[key] != value for key, value in fixed.items()):
        raise UserError(f"A campaign cannot set {', '.join(fixed)}.")
    return values


def _checked_job(dataset: Dataset, values: dict[str, Any]) -> SimulateJob:
    job = load_job(values)
    assert isinstance(job, SimulateJob)
    model_class(job.model).check(job.model, job.preprocessing(dataset).size)
    return job
