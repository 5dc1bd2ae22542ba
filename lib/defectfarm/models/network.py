"""What all networks share: a recipe, an optimiser, and state that a checkpoint can hold."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from defectfarm.models.classifier import Classifier, Lesson
from defectfarm.models.training import WARM_UP, Course, train
from defectfarm.models.worker import State, Worker

_FIRST_ROUNDS = 4


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of Koutroulis et al. (2020)."""

    epochs: int = 10
    fewest_steps: int = 1
    round_steps: int | None = None
    """The length of a round of active learning, in place of `epochs`."""
    learning_rate: float = 1e-3
    weight_decay: float = 0
    one_cycle: bool = False
    augmented: bool = False
    label_smoothing: float = 0
    balance: float = 1
    """Class weights are inverse frequency to this power."""
    consistency: bool = False
    """Sohn et al. (2020): a confident answer to an unlabelled crop teaches its augmented copy."""

    def uses_pool(self, lesson: Lesson) -> bool:
        """A pool that is smaller than the labelled set would be seen too often for its worth."""
        is_wanted = self.consistency and lesson.training.use_pool and lesson.training.augment
        return is_wanted and len(lesson.unlabelled) >= len(lesson.rows)

    def steps(self, lesson: Lesson, batch_size: int) -> int:
        an_epoch = math.ceil(len(lesson.rows) / batch_size)
        if lesson.training.epochs:
            return lesson.training.epochs * an_epoch
        if lesson.round is not None and self.round_steps:
            starts_on_pool = not lesson.round and self.uses_pool(lesson)
            # Large labelled sets still get a few passes.
            return max(self.round_steps * (_FIRST_ROUNDS if starts_on_pool else 1), 6 * an_epoch)
        return max(self.fewest_steps, self.epochs * an_epoch)

    def rate(self, progress: float) -> float:
        cycle = min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        return self.learning_rate * (cycle if self.one_cycle else 1)


class Network(Classifier):
    """Each `fit` goes on from the weights and the optimiser that the last one left."""

    recipe = Recipe()
    data_parallel = True
    stackable = True
    steps_done = 0
    """Of the `fit` that is under way."""

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameter_groups(), fused=True)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each with its `share` of the learning rate."""
        return [{"params": list(self.parameters()), "share": 1}]

    def prepared(self, images: Tensor) -> Tensor:
        """What `logits` does first anyway, and is cheaper before augmenting."""
        return images

    def losses(self, outputs: Tensor, labels: Tensor, places: Tensor, seen: Tensor) -> Tensor:
        """Networks × images. The first images are those at `places` in the lesson's rows."""
        own = (labels[..., None] == torch.arange(seen.shape[2], device=seen.device)).float()
        # Smoothing spreads only over the classes that have labels.
        targets = own.lerp(seen / seen.sum(2, keepdim=True), self.recipe.label_smoothing)
        return -(targets * outputs.log_softmax(2)).sum(2)

    @property
    def steps_taken(self) -> int:
        """By its optimiser, in all."""
        return next((int(state["step"]) for state in self.optimiser.state.values()), 0)

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        course = Course(self, lesson, worker)
        if worker.company and self.stackable and self.steps_done < course.steps:
            worker.company.together(course.kind(), course, train)
        else:
            train([course])

    def training_state(self) -> State:
        progress = {"optimiser": self.optimiser.state_dict(), "steps_done": self.steps_done}
        return super().training_state() | progress

    def load_training_state(self, state: State) -> None:
        super().load_training_state(state)
        self.optimiser.load_state_dict(state["optimiser"])
        self.steps_done = state["steps_done"]
