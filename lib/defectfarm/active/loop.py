"""The active learning loop: fit on the labels in hand, rank the pool, filter, ask."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from defectfarm.active.spatial import Batch, Filter, WaferMap, filter_queries
from defectfarm.active.strategies import STRATEGIES, Candidates
from defectfarm.data.datasets import Rows
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats, Labels
from defectfarm.models.catalogue import Learner
from defectfarm.models.classifier import Classifier, Lesson
from defectfarm.models.worker import State, Worker
from defectfarm.settings import one_of


class Plan(Learner):
    strategy: Annotated[str, one_of(STRATEGIES, "strategy")] = "least_margin"
    """`least_margin`, `least_confidence`, `entropy` or `random`."""
    budget: PositiveInt = 500
    """Labels to buy in all."""
    start: PositiveInt | Literal["all"] = 50
    """Labels of the first round, drawn at random. `all` trains once on the whole pool."""
    stratified: bool = False
    """Draws the first round in proportion to the classes, which only a simulation can know."""
    query: PositiveInt = 25
    """Labels a round, at least."""
    growth: float = Field(0.2, ge=0)
    """Rounds grow to this share of the labels in hand, in multiples of `query`."""
    rounds: PositiveInt | None = None
    """Stops after this many rounds, even with budget left."""
    filter: Filter = Filter()
    """Keeps only queries that lie in a cluster on their wafer."""

    def wanted(self, labels: int) -> int:
        """How many labels to ask for next."""
        multiples = max(1, round(self.growth * labels / self.query))
        return min(multiples * self.query, self.budget - labels)

    def expected_rounds(self, pool: int) -> int:
        """If no batch is short."""
        labels, rounds = pool if self.start == "all" else self.start, 1
        while labels < min(self.budget, pool) and rounds != self.rounds:
            labels, rounds = labels + self.wanted(labels), rounds + 1
        return rounds


@dataclass
class Loop:
    """It knows only the labels that it has been given through `add`."""

    plan: Plan
    model: Classifier
    pixels: Tensor
    pool: Rows
    wafers: WaferMap
    seed: int
    rows: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    labels: Labels = field(default_factory=lambda: np.empty(0, np.int64))
    rounds_done: int = 0

    def add(self, rows: Rows, labels: Labels) -> None:
        self.rows = np.concatenate([self.rows, rows])
        self.labels = np.concatenate([self.labels, labels])

    def fit(self, worker: Worker, on_progress: Callable[[int, int], None]) -> None:
        round_ = None if self.plan.start == "all" else self.rounds_done
        lesson = Lesson(
            self.pixels, self.rows, self.labels, self.plan, self.seed, round_, on_progress
        )
        self.model.fit(lesson, worker)
        self.rounds_done += 1

    def next_batch(self) -> Batch | None:
        """None once the budget, the rounds or the pool are used up."""
        unlabelled = np.setdiff1d(self.pool, self.rows)
        count = self.plan.wanted(len(self.rows))
        if count <= 0 or not len(unlabelled) or self.rounds_done == self.plan.rounds:
            return None
        shuffled = np.random.default_rng((self.seed, self.rounds_done)).permutation(unlabelled)
        candidates = Candidates(shuffled, self._probabilities)
        ranking = STRATEGIES[self.plan.strategy](candidates)
        return filter_queries(ranking, count, candidates, self.wafers, self.plan.filter)

    def state(self) -> State:
        return {
            "model": self.model.training_state(),
            "rows": torch.from_numpy(self.rows),
            "labels": torch.from_numpy(self.labels),
            "rounds_done": self.rounds_done,
        }

    def load_state(self, state: State) -> None:
        self.model.load_training_state(state["model"])
        self.rows, self.labels = state["rows"].numpy(), state["labels"].numpy()
        self.rounds_done = state["rounds_done"]

    def _probabilities(self, rows: Rows) -> Floats:
        return softmax(self.model.predict(self.pixels, rows, self.plan.precision))
