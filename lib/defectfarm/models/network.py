"""What all networks share: an optimiser, a loss, and state that a checkpoint can hold."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from defectfarm.models.classifier import Classifier
from defectfarm.models.lesson import Lesson
from defectfarm.models.recipe import Recipe
from defectfarm.models.training import Course, train
from defectfarm.models.worker import State, Worker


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
