"""The active learning loop: fit on the labels in hand, rank the pool, filter, ask, and stop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from defectfarm.active.batches import herd
from defectfarm.active.candidates import Candidates, Vectors
from defectfarm.active.config import ActiveLearningConfig
from defectfarm.active.spatial import Batch, WaferMap, filter_queries
from defectfarm.active.strategies import rank
from defectfarm.data.store.cropping import CropChoice
from defectfarm.data.store.datasets import Rows, shuffled
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats, Labels
from defectfarm.models.classifier import Classifier
from defectfarm.training.context import StateDict, TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.inputs import FitInputs

_QUIET_ROUNDS = 2
_FEWEST_NEW_LABELS = 25


@dataclass
class StopRule:
    labels: int = 0
    predictions: list[int] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)
    """The share of answers that each round changed, for 100 labels."""

    def see(self, labels: int, predictions: Labels, is_unlabelled: NDArray[np.bool_]) -> None:
        if self.predictions and labels - self.labels < _FEWEST_NEW_LABELS:
            return
        if self.predictions:
            changed = (predictions != self.predictions)[is_unlabelled].sum() / (
                is_unlabelled.sum() or 1
            )
            # A model that gives one answer to everything is steady, and has learnt nothing.
            is_stuck = len(set(predictions)) == 1
            self.changes.append(1.0 if is_stuck else float(changed * 100 / (labels - self.labels)))
        self.labels, self.predictions = labels, predictions.tolist()

    def is_met(self, under: float) -> bool:
        return len(self.changes) >= _QUIET_ROUNDS and max(self.changes[-_QUIET_ROUNDS:]) < under


_COVERED = 1000
_WATCHED = 1000
_LABELS_TO_SETTLE_THE_CROP = 100


def _no_rows() -> Rows:
    return np.empty(0, np.int64)


class Setups(Protocol):
    """The crops that a learner can take, and a new model for each."""

    def first(self) -> CropChoice: ...

    def choose(
        self, rows: Rows, labels: Labels, unlabelled: Rows, context: TrainContext
    ) -> CropChoice: ...

    def setup(self, crop: int | str) -> tuple[Classifier, Crops]: ...


@dataclass
class ActiveLearner:
    """It knows only the labels that it has been given."""

    config: ActiveLearningConfig
    setups: Setups
    pool: Rows
    wafers: WaferMap
    seed: int
    rows: Rows = field(default_factory=_no_rows)
    labels: Labels = field(default_factory=_no_rows)
    rounds_done: int = 0
    stop_rule: StopRule = field(default_factory=StopRule)
    also_unlabelled: Rows = field(default_factory=_no_rows)
    """Rows to learn from without a label, which cannot be asked about."""

    def __post_init__(self) -> None:
        self.crop = self.setups.first()
        self.model, self.crops = self.setups.setup(self.crop.crop)
        self._labels_at_crop_trial = self._rounds_before_model = 0

    def _take(self, choice: CropChoice) -> None:
        if choice.crop != self.crop.crop:
            self.model, self.crops = self.setups.setup(choice.crop)
            self._rounds_before_model = self.rounds_done
        self.crop = choice

    def add(self, rows: Rows, labels: Labels) -> None:
        self.rows = np.concatenate([self.rows, rows])
        self.labels = np.concatenate([self.labels, labels])

    def first_rows(self, count: int, context: TrainContext) -> Rows:
        """With no label to go by: a cover of the pool's features, or else a random draw."""
        order = shuffled(self.pool, self.seed)
        if self.config.cover and self.config.strategy != "random" and count < len(order):
            sample = order[: max(_COVERED, 2 * count)]
            if (found := self.model.embed_unlabelled(self.crops, sample, context)) is not None:
                points = found.cpu().numpy()
                return sample[herd(points, np.ones(len(points)), points[:0], count)]
        return order[:count]

    def fit(self, context: TrainContext, on_progress: Callable[[int, int], None]) -> None:
        unlabelled = np.setdiff1d(np.concatenate([self.pool, self.also_unlabelled]), self.rows)
        tried_at = self._labels_at_crop_trial
        if tried_at < _LABELS_TO_SETTLE_THE_CROP and len(self.rows) >= 2 * tried_at:
            self._take(self.setups.choose(self.rows, self.labels, unlabelled, context))
            self._labels_at_crop_trial = len(self.rows)
        round_ = (
            None if self.config.start == "all" else self.rounds_done - self._rounds_before_model
        )
        inputs = FitInputs(
            self.crops, self.rows, self.labels, self.seed, round_, on_progress, unlabelled
        )
        self.model.fit(inputs, context)
        self.rounds_done += 1
        watched = shuffled(self.pool, self.seed)[:_WATCHED]
        predictions = self.model.predict(self.crops, watched, self.model.precision).argmax(1)
        self.stop_rule.see(len(self.rows), predictions, ~np.isin(watched, self.rows))

    @property
    def should_stop(self) -> bool:
        return self.stop_rule.is_met(self.config.stop_under)

    def next_batch(self) -> Batch | None:
        """None once the budget, the rounds or the pool are used up."""
        count = self.config.wanted(len(self.rows))
        if count <= 0 or self.rounds_done == self.config.rounds:
            return None
        candidates = self.candidates(count)
        return self.ask(candidates)[0] if len(candidates.rows) else None

    def candidates(self, count: int, passed_over: Rows | None = None) -> Candidates:
        random = np.random.default_rng((self.seed, self.rounds_done))
        taken = self.rows if passed_over is None else np.concatenate([self.rows, passed_over])
        rows = random.permutation(np.setdiff1d(self.pool, taken))
        preference = self._densities[rows] ** self.config.density if self.config.density else None
        return Candidates(rows, self.examine, count, self.rows, random, preference)

    def ask(self, candidates: Candidates) -> tuple[Batch, Rows]:
        """The batch, and the whole ranking that it came from."""
        ranking = rank(self.config.strategy, candidates)
        return filter_queries(
            ranking, candidates.wanted, candidates, self.wafers, self.config.filter
        ), ranking

    def examine(self, rows: Rows) -> tuple[Floats, Vectors]:
        logits, embeddings = self.model.examine(self.crops, rows, self.model.precision)
        return softmax(logits), embeddings

    @cached_property
    def _densities(self) -> Floats:
        return self.wafers.densities(self.config.filter.eps)

    def state(self) -> StateDict:
        return {
            "model": self.model.training_state(),
            "rows": torch.from_numpy(self.rows),
            "labels": torch.from_numpy(self.labels),
            "rounds_done": self.rounds_done,
            "stop_rule": vars(self.stop_rule),
            "crop": [*self.crop, self._labels_at_crop_trial, self._rounds_before_model],
        }

    def load_state(self, state: StateDict) -> None:
        if "crop" in state:  # 0.1.0 chose none
            self._take(CropChoice(*state["crop"][:2]))
            self._labels_at_crop_trial, self._rounds_before_model = state["crop"][2:]
        self.model.load_training_state(state["model"])
        self.rows, self.labels = state["rows"].numpy(), state["labels"].numpy()
        self.rounds_done, self.stop_rule = (
            state["rounds_done"],
            StopRule(*state["stop_rule"].values()),
        )
