"""The training loop that all networks share, on one worker or many."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from defectfarm.errors import UserError
from defectfarm.models.augmentation import DRAWS, augment
from defectfarm.models.classifier import Classifier, Lesson, as_images
from defectfarm.models.worker import State, Worker, mixed_precision, random_stream

_STEPS_A_STRETCH = 50
_WARM_UP = 0.15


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

    def steps(self, lesson: Lesson, batch_size: int) -> int:
        an_epoch = math.ceil(len(lesson.rows) / batch_size)
        if lesson.training.epochs:
            return lesson.training.epochs * an_epoch
        if lesson.round is not None and self.round_steps:
            # Large labelled sets still get a few passes.
            return max(self.round_steps, 6 * an_epoch)
        return max(self.fewest_steps, self.epochs * an_epoch)

    def rate(self, progress: float) -> float:
        cycle = min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        return self.learning_rate * (cycle if self.one_cycle else 1)


class Network(Classifier):
    """Each `fit` goes on from the weights and the optimiser that the last one left."""

    recipe = Recipe()
    data_parallel = True
    steps_done = 0
    """Of the `fit` that is under way."""

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), fused=True)

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        training, device = lesson.training, worker.device
        changes = training.model_dump(include={"learning_rate", "weight_decay"}, exclude_none=True)
        recipe = replace(self.recipe, **changes)
        batch_size = training.batch_size or max(32, 16 * worker.world_size)
        steps = recipe.steps(lesson, batch_size)
        key = (lesson.seed, lesson.round or 0)
        batches = _shuffled_batches(len(lesson.rows), steps, batch_size, random_stream(*key))
        rows, labels = torch.from_numpy(lesson.rows), torch.from_numpy(lesson.labels)
        class_weights = lesson.class_weights(self.shape.classes).to(device) ** recipe.balance
        network: nn.Module = DistributedDataParallel(self) if worker.world_size > 1 else self
        settings = self.optimiser.param_groups[0]
        settings["weight_decay"] = recipe.weight_decay

        def step(rows: Tensor, labels: Tensor, draws: Tensor) -> None:
            images = as_images(lesson.pixels[worker.share(rows)])
            if recipe.augmented and training.augment:
                images = augment(images, worker.share(draws), training.turns)
            with mixed_precision(device, training.precision):
                logits = network(images)
            losses = _smoothed_losses(logits, worker.share(labels), self.seen, recipe)
            # Weighed against the whole batch, so that several workers take the step of one.
            weights = class_weights[labels] / class_weights[labels].sum() * worker.world_size
            loss = losses @ worker.share(weights)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()

        while self.steps_done < steps:
            self.train()
            stretch = batches[self.steps_done :][:_STEPS_A_STRETCH]
            stream = random_stream(*key, 1, self.steps_done)
            draws = torch.rand(*stretch.shape, DRAWS, generator=stream)
            on_device = (part.to(device) for part in (rows[stretch], labels[stretch], draws))
            for batch in zip(*on_device, strict=True):
                settings["lr"] = recipe.rate((self.steps_done + 0.5) / steps)
                step(*batch)
                self.steps_done += 1
            if not all(weight.isfinite().all() for weight in self.parameters()):
                raise UserError(
                    f"Training diverged by step {self.steps_done}. Lower learning_rate."
                )
            lesson.on_progress(self.steps_done, steps)
        self.steps_done = 0

    def training_state(self) -> State:
        progress = {"optimiser": self.optimiser.state_dict(), "steps_done": self.steps_done}
        return super().training_state() | progress

    def load_training_state(self, state: State) -> None:
        super().load_training_state(state)
        self.optimiser.load_state_dict(state["optimiser"])
        self.steps_done = state["steps_done"]


def _shuffled_batches(count: int, steps: int, batch_size: int, stream: torch.Generator) -> Tensor:
    """Epochs laid end to end, so that every batch is full and has the same shape."""
    epochs = math.ceil(steps * batch_size / count)
    order = torch.cat([torch.randperm(count, generator=stream) for _ in range(epochs)])
    return order[: steps * batch_size].view(steps, batch_size)


def _smoothed_losses(logits: Tensor, labels: Tensor, seen: Tensor, recipe: Recipe) -> Tensor:
    """Smoothing spreads only over the classes that have labels."""
    own = (labels[:, None] == torch.arange(len(seen), device=seen.device)).float()
    return cross_entropy(
        logits, own.lerp(seen / seen.sum(), recipe.label_smoothing), reduction="none"
    )
