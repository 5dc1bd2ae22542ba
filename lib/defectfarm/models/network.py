"""The training loop that all networks share, on one worker or many."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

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
_CONFIDENT = 0.8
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
        return torch.optim.AdamW(self.parameter_groups(), fused=True)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each with its `share` of the learning rate."""
        return [{"params": list(self.parameters()), "share": 1}]

    def prepared(self, images: Tensor) -> Tensor:
        """What `logits` does first anyway, and is cheaper before augmenting."""
        return images

    def losses(self, outputs: Tensor, labels: Tensor, places: Tensor) -> Tensor:
        """One for each image. The first are those at `places` in the lesson's rows."""
        own = (labels[:, None] == torch.arange(len(self.seen), device=labels.device)).float()
        # Smoothing spreads only over the classes that have labels.
        targets = own.lerp(self.seen / self.seen.sum(), self.recipe.label_smoothing)
        return cross_entropy(outputs, targets, reduction="none")

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        training, device = lesson.training, worker.device
        changes = training.model_dump(include={"learning_rate", "weight_decay"}, exclude_none=True)
        recipe = replace(self.recipe, **changes)
        batch_size = training.batch_size or max(32, 16 * worker.world_size)
        steps = recipe.steps(lesson, batch_size)
        key = (lesson.seed, lesson.round or 0)
        batches = _shuffled_batches(len(lesson.rows), steps, batch_size, random_stream(*key))
        rows, labels, pool = (
            torch.from_numpy(part).to(device)
            for part in (lesson.rows, lesson.labels, lesson.unlabelled)
        )
        class_weights = lesson.class_weights(self.shape.classes).to(device) ** recipe.balance
        network: nn.Module = DistributedDataParallel(self) if worker.world_size > 1 else self
        # A network's first answers are not worth learning from.
        pool_from = (not lesson.round) * _WARM_UP * steps if recipe.uses_pool(lesson) else steps

        def step(places: Tensor, draws: Tensor, pool_draws: Tensor) -> None:
            # Weighed against the whole batch, so that several workers take the step of one.
            weights = class_weights[labels[places]]
            total, places, draws = (
                weights.sum() / worker.world_size,
                *map(worker.share, (places, draws)),
            )
            images, answers = self.prepared(as_images(lesson.pixels[rows[places]])), labels[places]
            weights = worker.share(weights)
            if self.steps_done >= pool_from:
                drawn = pool[(worker.share(pool_draws)[:, 0] * len(pool)).long() % len(pool)]
                more = self.prepared(as_images(lesson.pixels[drawn]))
                with torch.no_grad(), mixed_precision(device, training.precision):
                    confidence, guesses = self.eval()(more).softmax(1).max(1)
                self.train()
                images, answers = torch.cat([images, more]), torch.cat([answers, guesses])
                weights = torch.cat([weights, class_weights[guesses] * (confidence > _CONFIDENT)])
                draws = torch.cat([draws, worker.share(pool_draws)[:, 1:]])
            if recipe.augmented and training.augment:
                images = augment(images, draws, training.turns)
            with mixed_precision(device, training.precision):
                outputs = network(images)
            loss = self.losses(outputs, answers, places) @ (weights / total)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()

        while self.steps_done < steps:
            self.train()
            stretch = batches[self.steps_done :][:_STEPS_A_STRETCH]
            stream = random_stream(*key, 1, self.steps_done)
            draws = [torch.rand(*stretch.shape, DRAWS + n, generator=stream) for n in (0, 1)]
            for batch in zip(*(part.to(device) for part in (stretch, *draws)), strict=True):
                for group in self.optimiser.param_groups:
                    group["lr"] = group["share"] * recipe.rate((self.steps_done + 0.5) / steps)
                    group["weight_decay"] = recipe.weight_decay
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
