"""The training loop of all networks: one on one worker, one on many, or many as one stack.

Every tensor of a step has the networks as its first axis.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from defectfarm.errors import UserError
from defectfarm.models.augmentation import DRAWS, augment
from defectfarm.models.devices import mixed_precision
from defectfarm.models.graphs import Step, as_graph
from defectfarm.models.lesson import Lesson, Style
from defectfarm.models.randomness import random_stream
from defectfarm.models.recipe import WARM_UP, Recipe
from defectfarm.models.stacks import Stacked
from defectfarm.models.worker import Worker

if TYPE_CHECKING:
    from defectfarm.models.network import Network

_STEPS_A_STRETCH = 50
_CONFIDENT = 0.8


class Course:
    """One network's lesson, laid out in steps."""

    def __init__(self, network: "Network", lesson: Lesson, worker: Worker) -> None:
        training = lesson.training
        changes = training.model_dump(include={"learning_rate", "weight_decay"}, exclude_none=True)
        self.network, self.lesson, self.worker = network, lesson, worker
        self.recipe = replace(network.recipe, **changes)
        batch_size = training.batch_size or max(32, 16 * worker.world_size)
        self.steps = self.recipe.steps(lesson, batch_size)
        # A network's first answers are not worth learning from.
        first_with_pool = (not lesson.round) * WARM_UP * self.steps
        self.pool_from = first_with_pool if self.recipe.uses_pool(lesson) else math.inf
        self._key = (lesson.seed, lesson.round or 0)
        self._batches = _shuffled(
            len(lesson.rows), self.steps, batch_size, random_stream(*self._key)
        )
        self.class_weights = lesson.class_weights(network.shape.classes) ** self.recipe.balance

    def kind(self) -> Hashable:
        """Courses of one kind can be stacked."""
        network, lesson = self.network, self.lesson
        style = lesson.training.model_dump_json(include={*Style.model_fields, "augment"})
        timing = (self._batches.shape, self.pool_from, network.steps_done, network.steps_taken)
        design = (type(network).__name__, network.shape, self.recipe)
        return design, style, timing, lesson.pixels.data_ptr()

    def stretch(self, first: int) -> list[Tensor]:
        """For some steps: places in the lesson, rows, labels, draws, pool rows and their draws."""
        places, stream = (
            self._batches[first:][:_STEPS_A_STRETCH],
            random_stream(*self._key, 1, first),
        )
        draws, more = (torch.rand(*places.shape, DRAWS + n, generator=stream) for n in (0, 1))
        rows, labels = torch.from_numpy(self.lesson.rows), torch.from_numpy(self.lesson.labels)
        pool = torch.from_numpy(self.lesson.unlabelled) if len(self.lesson.unlabelled) else rows
        drawn = pool[(more[..., 0] * len(pool)).long() % len(pool)]
        return [places, rows[places], labels[places], draws, drawn, more[..., 1:]]


def train(courses: Sequence[Course]) -> None:
    """They are all of one kind."""
    lead = courses[0]
    network, recipe, worker = lead.network, lead.recipe, lead.worker
    training, pixels, device = lead.lesson.training, lead.lesson.pixels, worker.device
    stack = Stacked([course.network for course in courses]) if len(courses) > 1 else None
    alone: nn.Module = stack or network
    shared = DistributedDataParallel(alone) if worker.world_size > 1 else alone
    optimiser = (stack or network).optimiser
    class_weights = torch.stack([course.class_weights for course in courses]).to(device)
    seen = torch.stack([course.network.seen for course in courses])[:, None]

    def crops(rows: Tensor) -> Tensor:
        images = network.images(pixels.index_select(0, rows.flatten()))
        return torch.unflatten(images, 0, rows.shape)

    def answers(module: nn.Module, images: Tensor) -> Tensor:
        with mixed_precision(device, training.precision):
            return torch.unflatten(module(images.flatten(0, 1)), 0, images.shape[:2])

    def step(uses_pool: bool, *batch: Tensor) -> Tensor:
        """Tensor operations alone, none of which waits for the device."""
        # Weighed against the whole batch, so that several workers take the step of one.
        total = class_weights.gather(1, batch[2]).sum(1, keepdim=True) / worker.world_size
        places, rows, labels, draws, pool_rows, pool_draws = (worker.share(p, 1) for p in batch)
        images, weights = crops(rows), class_weights.gather(1, labels)
        if uses_pool:
            with torch.no_grad():
                confidence, guesses = (
                    answers(alone.eval(), more := crops(pool_rows)).softmax(2).max(2)
                )
            alone.train()
            trust = class_weights.gather(1, guesses) * (confidence > _CONFIDENT)
            pairs = (images, more), (labels, guesses), (weights, trust), (draws, pool_draws)
            images, labels, weights, draws = (torch.cat(pair, 1) for pair in pairs)
        if recipe.augmented and training.augment:
            changed = augment(images.flatten(0, 1), draws.flatten(0, 1), training.turns)
            images = changed.unflatten(0, labels.shape)
        losses = network.losses(answers(shared, images), labels, places, seen)
        optimiser.zero_grad()
        (loss := (losses * weights / total).sum()).backward()
        optimiser.step()
        return loss.detach()

    steps: list[Step] = [partial(step, uses_pool) for uses_pool in (False, True)]
    if stack is not None:
        steps = [as_graph(one, training, worker) for one in steps]

    while network.steps_done < lead.steps:
        alone.train()
        parts = zip(*(course.stretch(network.steps_done) for course in courses), strict=True)
        for batch in zip(*(torch.stack(part, 1).to(device) for part in parts), strict=True):
            _schedule(optimiser, recipe, (network.steps_done + 0.5) / lead.steps)
            steps[network.steps_done >= lead.pool_from](*batch)
            network.steps_done += 1
        if not all(weight.isfinite().all() for weight in alone.parameters()):
            raise UserError(f"Training diverged by step {network.steps_done}. Lower learning_rate.")
        if stack is None:
            lead.lesson.on_progress(network.steps_done, lead.steps)
    if stack is not None:
        stack.hand_back()
        for course in courses:
            course.network.steps_done = course.steps
            course.lesson.on_progress(course.steps, course.steps)
    for course in courses:
        course.network.steps_done = 0


def _schedule(optimiser: torch.optim.Optimizer, recipe: Recipe, progress: float) -> None:
    for group in optimiser.param_groups:
        rate = group["share"] * recipe.rate(progress)
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        group["weight_decay"] = recipe.weight_decay


def _shuffled(count: int, steps: int, batch_size: int, stream: torch.Generator) -> Tensor:
    """Epochs laid end to end, so that every batch is full and has the same shape."""
    epochs = math.ceil(steps * batch_size / count)
    order = torch.cat([torch.randperm(count, generator=stream) for _ in range(epochs)])
    return order[: steps * batch_size].view(steps, batch_size)
