"""The active learning loop: fit on the labels in hand, rank the pool, filter, ask."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from defectfarm.active.batches import herd
from defectfarm.active.candidates import Candidates, Vectors
from defectfarm.active.plan import Plan
from defectfarm.active.spatial import Batch, WaferMap, filter_queries
from defectfarm.active.stopping import StopRule
from defectfarm.active.strategies import STRATEGIES
from defectfarm.data.datasets import Rows, shuffled
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats, Labels
from defectfarm.models.classifier import Classifier
from defectfarm.models.lesson import Lesson
from defectfarm.models.worker import State, Worker

_COVERED = 1000
_WATCHED = 1000


def _no_rows() -> Rows:
    return np.empty(0, np.int64)


@dataclass
class Loop:
    """It knows only the labels that it has been given."""

    plan: Plan
    model: Classifier
    pixels: Tensor
    pool: Rows
    wafers: WaferMap
    seed: int
    rows: Rows = field(default_factory=_no_rows)
    labels: Labels = field(default_factory=_no_rows)
    rounds_done: int = 0
    stop_rule: StopRule = field(default_factory=StopRule)
    also_unlabelled: Rows = field(default_factory=_no_rows)
    """Rows to learn from without a label, which cannot be asked about."""

    def add(self, rows: Rows, labels: Labels) -> None:
        self.rows = np.concatenate([self.rows, rows])
        self.labels = np.concatenate([self.labels, labels])

    def first_rows(self, count: int, worker: Worker) -> Rows:
        """With no label to go by: a cover of the pool's features, or else a random draw."""
        order = shuffled(self.pool, self.seed)
        if self.plan.cover and self.plan.strategy != "random" and count < len(order):
            sample = order[: max(_COVERED, 2 * count)]
            if (found := self.model.describe_unlabelled(self.pixels, sample, worker)) is not None:
                points = found.cpu().numpy()
                return sample[herd(points, np.ones(len(points)), points[:0], count)]
        return order[:count]

    def fit(self, worker: Worker, on_progress: Callable[[int, int], None]) -> None:
        round_ = None if self.plan.start == "all" else self.rounds_done
        unlabelled = np.setdiff1d(np.concatenate([self.pool, self.also_unlabelled]), self.rows)
        lesson = Lesson(
            self.pixels,
            self.rows,
            self.labels,
            self.plan,
            self.seed,
            round_,
            on_progress,
            unlabelled,
        )
        self.model.fit(lesson, worker)
        self.rounds_done += 1
        watched = shuffled(self.pool, self.seed)[:_WATCHED]
        guesses = self.model.predict(self.pixels, watched, self.plan.precision).argmax(1)
        self.stop_rule.see(len(self.rows), guesses, ~np.isin(watched, self.rows))

    @property
    def has_stopped_paying(self) -> bool:
        return self.stop_rule.is_met(self.plan.stop_under)

    def next_batch(self) -> Batch | None:
        """None once the budget, the rounds or the pool are used up."""
        count = self.plan.wanted(len(self.rows))
        if count <= 0 or self.rounds_done == self.plan.rounds:
            return None
        candidates = self.candidates(count)
        return self.ask(candidates)[0] if len(candidates.rows) else None

    def candidates(self, count: int, passed_over: Rows | None = None) -> Candidates:
        random = np.random.default_rng((self.seed, self.rounds_done))
        taken = self.rows if passed_over is None else np.concatenate([self.rows, passed_over])
        rows = random.permutation(np.setdiff1d(self.pool, taken))
        preference = self._densities[rows] ** self.plan.density if self.plan.density else None
        return Candidates(rows, self.examine, count, self.rows, random, preference)

    def ask(self, candidates: Candidates) -> tuple[Batch, Rows]:
        """The batch, and the whole ranking that it came from."""
        ranking = STRATEGIES[self.plan.strategy](candidates)
        return filter_queries(
            ranking, candidates.wanted, candidates, self.wafers, self.plan.filter
        ), ranking

    def examine(self, rows: Rows) -> tuple[Floats, Vectors]:
        logits, embeddings = self.model.examine(self.pixels, rows, self.plan.precision)
        return softmax(logits), embeddings

    @cached_property
    def _densities(self) -> Floats:
        return self.wafers.densities(self.plan.filter.eps)

    def state(self) -> State:
        return {
            "model": self.model.training_state(),
            "rows": torch.from_numpy(self.rows),
            "labels": torch.from_numpy(self.labels),
            "rounds_done": self.rounds_done,
            "stop_rule": vars(self.stop_rule),
        }

    def load_state(self, state: State) -> None:
        self.model.load_training_state(state["model"])
        self.rows, self.labels = state["rows"].numpy(), state["labels"].numpy()
        self.rounds_done, self.stop_rule = state["rounds_done"], StopRule(**state["stop_rule"])
