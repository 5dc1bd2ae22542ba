"""Who is shown which defect next, and how far the campaign has come."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.stats import binomtest

from defectfarm.data.datasets import Dataset, shuffled
from defectfarm.errors import UserError
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.simulate import SimulateJob
from defectfarm.labelling.adviser import Advice
from defectfarm.labelling.ledger import Ledger, campaign_folder
from defectfarm.workspace.records import Record

CHECKED_SHARE = 0.15
_LEASE_SECONDS = 90
_FEWEST_CHECKS = 5

Purpose = Literal["query", "check", "second look"]


class CampaignRecord(Record):
    job: dict[str, Any]
    """Its settings, as those of a `simulate` job."""


@dataclass(frozen=True)
class _Lease:
    tab: str
    until: float


class Campaign:
    """Callers hold `lock`."""

    def __init__(self, name: str, overrides: Sequence[str] = ()) -> None:
        self.dataset = Dataset.open(name)
        self.job = _settings(self.dataset, overrides)
        self.ledger, self.lock = Ledger(self.dataset), threading.RLock()
        self.advice, self.advice_number, self.activity = Advice(), 0, ""
        self.run: str | None = None
        self._splits = self.dataset.table.split.to_numpy(object)
        self._checks = shuffled(self.dataset.rows("validation"), self.job.seed)
        self._shuffled = shuffled(self.dataset.rows("train"), self.job.seed)
        self._leases: dict[int, _Lease] = {}

    def take(self, advice: Advice) -> None:
        self.advice, self.advice_number = advice, self.advice_number + 1

    def suggestion(self, row: int) -> tuple[str, float] | None:
        """None for a random check, whose label must not lean on the model."""
        found = self.advice.suggestions.get(row) if self._splits[row] == "train" else None
        name = self.ledger.present_name(found[0]) if found else None
        return (name, found[1]) if found and name in self.ledger.classes else None

    def is_open(self, row: int) -> bool:
        return bool(self._splits[row] != "test")

    def purpose(self, row: int) -> Purpose:
        if self._splits[row] == "validation":
            return "check"
        return "second look" if self.ledger.labels[row] and row in self.advice.doubted else "query"

    def hand_out(
        self, tab: str, held: list[int], count: int, suggested: str | None = None
    ) -> list[int]:
        """Rows that nobody else holds. With `suggested`, only those that look like that class."""
        now, ledger = time.monotonic(), self.ledger
        self._leases = {
            row: lease
            for row, lease in self._leases.items()
            if lease.tab != tab and lease.until > now
        }
        lease = _Lease(tab, now + _LEASE_SECONDS)
        self._leases |= dict.fromkeys(held, lease)

        def free(rows: Sequence[int] | np.ndarray, is_labelled: bool = False) -> Iterator[int]:
            for row in map(int, rows):
                if (
                    bool(ledger.labels[row]) == is_labelled
                    and row not in self._leases
                    and row not in ledger.skipped
                ):
                    yield row

        queries, others, checks = free(self.advice.queue), free(self._shuffled), free(self._checks)
        alike = free(self._likeliest(suggested) if suggested else [])
        doubted = free(self._doubted() if not any(ledger.labels[held]) else [], is_labelled=True)
        is_taken = ledger.labels != ""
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
        found = ((row, self.suggestion(row)) for row in self.advice.queue)
        chances = {row: hint[1] for row, hint in found if hint and hint[0] == name}
        return sorted(chances, key=lambda row: chances[row] < 0.5)

    def _doubted(self) -> list[int]:
        """A label that was given twice stands."""
        ledger = self.ledger
        return [
            row
            for row, label in self.advice.doubted.items()
            if ledger.labels[row] == ledger.present_name(label)
            and ledger.looks[row] < 1 + (not self.dataset.table.label.iat[row])
        ]

    def status(self) -> dict[str, Any]:
        ledger, advice = self.ledger, self.advice
        codes = ledger.codes()
        open_rows = np.concatenate([self._shuffled, self._checks])
        counts = np.bincount(codes[open_rows] + 1, minlength=len(ledger.classes) + 1).tolist()
        return {
            "dataset": self.dataset.title,
            "classes": [
                {"name": n, "count": c} for n, c in zip(ledger.classes, counts[1:], strict=True)
            ],
            "labelled": sum(counts[1:]),
            "left": counts[0],
            "skipped": sum(not ledger.labels[row] for row in ledger.skipped),
            "accuracy": self._accuracy(),
            "has_checks": bool(len(self._checks)),
            "trained_on": advice.labels,
            "model": advice.model,
            "because": advice.because,
            "stop": advice.stop,
            "activity": self.activity,
            "advice": self.advice_number,
            "run": self.run,
        }

    def _accuracy(self) -> dict[str, float] | None:
        """On the random checks alone, with Wilson's 95% interval."""
        ledger, guesses = self.ledger, self.advice.suggestions
        names = {name: ledger.present_name(name) for name in self.advice.classes}
        rows = self._checks[ledger.labels[self._checks] != ""].tolist()
        right = [names[guesses[row][0]] == ledger.labels[row] for row in rows if row in guesses]
        if len(right) < _FEWEST_CHECKS:
            return None
        low, high = binomtest(sum(right), len(right)).proportion_ci(method="wilson")
        return {"mean": sum(right) / len(right), "low": low, "high": high, "checks": len(right)}


def _settings(dataset: Dataset, overrides: Sequence[str]) -> SimulateJob:
    """Settings that are given once hold on later days too."""
    file = campaign_folder(dataset) / "campaign.json"
    stored = CampaignRecord.load(file).job if file.exists() else {}
    fixed = {"kind": "simulate", "dataset": dataset.record.name, "arms": {"default": {}}}
    job = load_job(stored | fixed, overrides)
    if not isinstance(job, SimulateJob) or job.model_dump(include=set(fixed)) != fixed:
        raise UserError(f"A campaign cannot set {', '.join(fixed)}.")
    job.check_size(job.preprocessing(dataset).size)
    if overrides:
        CampaignRecord(job=job.model_dump(mode="json", exclude_unset=True)).save(file)
    return job
