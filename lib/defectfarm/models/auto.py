"""The default learner: the compact network or frozen DINOv2, whichever the labels favour."""

import copy
import os
from functools import cache

import torch
from torch import Tensor

from defectfarm.data.datasets import Rows
from defectfarm.errors import UserError
from defectfarm.models.classifier import Classifier, Shape
from defectfarm.models.compact import COARSE, CoarseCompact
from defectfarm.models.devices import Precision, channels_last
from defectfarm.models.lesson import Lesson
from defectfarm.models.pretrained import DINOV2, weights_file
from defectfarm.models.randomness import seeded
from defectfarm.models.transfer import USUAL_SIZE, FrozenDinoV2
from defectfarm.models.trial import FEWEST_LABELS, Verdict, compare
from defectfarm.models.worker import State, Worker

_COMPACT, _FROZEN = COARSE, "dinov2"
_CLEAR = 2
"""A lead of this many standard errors stands until there are four times the labels."""


class Auto(Classifier):
    """It compares the two on held-out parts of the labels, and again as the labels double."""

    usual_size = USUAL_SIZE
    smallest_size = CoarseCompact.smallest_size
    data_parallel = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.chosen: Classifier = CoarseCompact(shape)
        self._name, self._reason, self._next_trial_at = _COMPACT, "", 0
        self._resting: dict[str, Classifier] = {}

    def outcome(self, name: str) -> tuple[str, Classifier, str]:
        return self._name, self.chosen, self._reason

    def images(self, pixels: Tensor) -> Tensor:
        return self.chosen.images(pixels)

    def logits(self, images: Tensor) -> Tensor:
        return self.chosen.logits(images)

    def _examine(self, pixels: Tensor, rows: Rows, precision: Precision) -> list[dict[str, Tensor]]:
        return self.chosen.eval()._examine(pixels, rows, precision)

    def describe_unlabelled(self, pixels: Tensor, rows: Rows, worker: Worker) -> Tensor | None:
        return (
            None
            if _why_no_weights()
            else self._learner(_FROZEN).describe_unlabelled(pixels, rows, worker)
        )

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        if len(lesson.rows) >= self._next_trial_at:
            self._choose(lesson, worker)
        self.chosen.fit(lesson, worker)

    def _choose(self, lesson: Lesson, worker: Worker) -> None:
        is_first, self._next_trial_at = not self._next_trial_at, 2 * len(lesson.rows)
        if cause := _why_no_weights():
            self._reason = f"DINOv2 could not be tried. {cause}"
            return
        if len(lesson.rows) < FEWEST_LABELS or len(set(lesson.labels)) < 2:
            self._reason, self._next_trial_at = "There were too few labels to compare.", 0
            return
        found = torch.tensor(self._trial(lesson, worker), device=worker.device)
        # Every worker takes the first one's finding.
        compact, frozen, errors = worker.gather(found)[0].tolist()
        if is_first or abs(errors) > 1:
            self._switch_to(_FROZEN if errors > 0 else _COMPACT)
        self._next_trial_at *= 2 if abs(errors) > _CLEAR else 1
        self._reason = (
            f"In a trial with {len(lesson.rows):,} labels in hand, the compact network scored "
            f"{compact:.0%} and DINOv2 {frozen:.0%}."
        )

    def _trial(self, lesson: Lesson, worker: Worker) -> Verdict:
        with seeded(lesson.seed):
            pattern = channels_last(CoarseCompact(self.shape), worker.device)
        return compare(lambda: (copy.deepcopy(pattern), self._learner(_FROZEN)), lesson, worker)

    def _learner(self, name: str) -> Classifier:
        if name == self._name:
            return self.chosen
        if name not in self._resting:
            with seeded(0):
                kind = FrozenDinoV2 if name == _FROZEN else CoarseCompact
                self._resting[name] = channels_last(kind(self.shape), self.seen.device)
        return self._resting[name]

    def _switch_to(self, name: str) -> None:
        """A network that was set aside starts afresh, so that checkpoints need hold only one."""
        if name != self._name:
            self.chosen, self._name, self._resting = self._learner(name), name, {}

    def training_state(self) -> State:
        choice = {"name": self._name, "reason": self._reason, "next_trial_at": self._next_trial_at}
        return {"chosen": self.chosen.training_state(), **choice}

    def load_training_state(self, state: State) -> None:
        self._switch_to(state["name"])
        self._reason, self._next_trial_at = state["reason"], state["next_trial_at"]
        self.chosen.load_training_state(state["chosen"])


def _why_no_weights() -> str:
    return _looked_for_weights(os.environ.get("DEFECTFARM_WEIGHTS"))


@cache
def _looked_for_weights(folder: str | None) -> str:
    """Once for each place, since a missing network is slow to notice."""
    try:
        weights_file(DINOV2)
    except UserError as error:
        return str(error)
    return ""
