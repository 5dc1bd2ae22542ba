"""The training loop of a network, on one worker or data-parallel on many."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from defectfarm.errors import UserError
from defectfarm.training.augmentation import DRAWS, augment
from defectfarm.training.config import WARM_UP, Recipe
from defectfarm.training.context import TrainContext
from defectfarm.training.devices import mixed_precision, random_stream
from defectfarm.training.inputs import FitInputs, Shape

_STEPS_A_STRETCH = 50
_CONFIDENT = 0.8


class Trainable(nn.Module):
    """What the loop needs of a network."""

    shape: Shape
    seen: Tensor
    """Which classes have labels."""
    steps_done = 0
    """Of the `fit` that is under way."""

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameter_groups(), fused=True)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each with its `share` of the learning rate."""
        return [{"params": list(self.parameters()), "share": 1}]

    def images(self, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def losses(self, outputs: Tensor, targets: Tensor, places: Tensor) -> Tensor:
        """One for each image. The first images are those at `places` among the labelled rows."""
        return -(targets * outputs.log_softmax(-1)).sum(-1)


class Stretch(NamedTuple):
    """The randomness of some steps, as steps × images."""

    places: Tensor
    rows: Tensor
    labels: Tensor
    draws: Tensor
    pool_rows: Tensor
    pool_draws: Tensor


class TrainPlan:
    """One call of `fit`, laid out in steps that depend only on the seed."""

    def __init__(
        self,
        network: Trainable,
        recipe: Recipe,
        class_weights: Tensor,
        inputs: FitInputs,
        context: TrainContext,
    ) -> None:
        self.network, self.recipe, self.inputs, self.context = network, recipe, inputs, context
        self.class_weights = class_weights**recipe.balance
        self.batch_size = recipe.batch_size or max(32, 16 * context.world_size)
        self.steps = recipe.steps(inputs, self.batch_size)
        # A network's first answers are not worth learning from.
        first_with_pool = (not inputs.round) * WARM_UP * self.steps
        self.pool_from = first_with_pool if recipe.uses_pool(inputs) else math.inf
        self._key = (inputs.seed, inputs.round or 0)
        self._stream, self._drawn = random_stream(*self._key), 0
        self._order = torch.empty(0, dtype=torch.int64)

    def stretch(self, first: int) -> Stretch:
        """From the step `first` on. Stretches are asked for in order."""
        places, stream = self._places(first), random_stream(*self._key, 1, first)
        draws, more = (torch.rand(*places.shape, DRAWS + n, generator=stream) for n in (0, 1))
        rows, labels = torch.from_numpy(self.inputs.rows), torch.from_numpy(self.inputs.labels)
        pool = torch.from_numpy(self.inputs.unlabelled) if len(self.inputs.unlabelled) else rows
        drawn = pool[(more[..., 0] * len(pool)).long() % len(pool)]
        return Stretch(places, rows[places], labels[places], draws, drawn, more[..., 1:])

    def _places(self, first: int) -> Tensor:
        """Epochs laid end to end, so that every batch is full and has the same shape."""
        start = first * self.batch_size
        end = min(first + _STEPS_A_STRETCH, self.steps) * self.batch_size
        while self._drawn < end:
            still_needed = self._order[len(self._order) - max(0, self._drawn - start) :]
            epoch = torch.randperm(len(self.inputs.rows), generator=self._stream)
            self._order, self._drawn = torch.cat([still_needed, epoch]), self._drawn + len(epoch)
        offset = len(self._order) - self._drawn
        return self._order[start + offset : end + offset].view(-1, self.batch_size)

    def batches(self, stretch: Stretch) -> Iterator[tuple[Tensor, ...]]:
        """The arguments of each `TrainStep`: this worker's share, on its device."""
        context, axis, first = self.context, stretch.labels.dim() - 1, self.network.steps_done
        own = Stretch(*(context.share(part, axis) for part in stretch))
        uses_pool = [first + step >= self.pool_from for step in range(len(own.rows))]
        with_pool = torch.cat([own.rows, own.pool_rows], -1)
        rows = [(with_pool if pool else own.rows)[step] for step, pool in enumerate(uses_pool)]
        parts = own.places, own.labels, stretch.labels, own.draws, own.pool_draws
        on_device = (part.to(context.device) for part in parts)
        return zip(self.inputs.crops.batches(rows), *on_device, strict=True)


@dataclass
class TrainStep:
    """One step, in tensor operations that never wait for the device.

    Every tensor may have a further axis in front, for the networks of a stack.
    """

    plan: TrainPlan
    module: nn.Module
    replicated: nn.Module
    """`module`, as it shares its gradients with the other workers."""
    optimiser: torch.optim.Optimizer
    class_weights: Tensor
    seen: Tensor

    def __call__(
        self,
        pixels: Tensor,
        places: Tensor,
        labels: Tensor,
        all_labels: Tensor,
        draws: Tensor,
        pool_draws: Tensor,
    ) -> Tensor:
        """Crops from the pool follow the labelled ones. `all_labels` are those of every worker."""
        network, recipe, count = self.plan.network, self.plan.recipe, labels.shape[-1]
        images = network.images(pixels.flatten(0, -4)).unflatten(0, pixels.shape[:-3])
        weights = self.class_weights.gather(-1, labels)
        # Weighed against the whole batch, so that several workers take the step of one.
        total = self.class_weights.gather(-1, all_labels).sum(-1, keepdim=True)
        total = total / self.plan.context.world_size
        if images.shape[-4] > count:
            pseudo_labels, trust = self._pseudo_labels(images[..., count:, :, :, :])
            labels, weights = (
                torch.cat([labels, pseudo_labels], -1),
                torch.cat([weights, trust], -1),
            )
            draws = torch.cat([draws, pool_draws], -2)
        if recipe.augment:
            views = len(network.shape.views)
            changed = augment(images.flatten(0, -4), draws.flatten(0, -2), recipe.turns, views)
            images = changed.unflatten(0, labels.shape)
        losses = network.losses(
            self._outputs(self.replicated, images), self._targets(labels), places
        )
        self.optimiser.zero_grad()
        (loss := (losses * weights / total).sum()).backward()
        self.optimiser.step()
        return loss.detach()

    def _outputs(self, module: nn.Module, images: Tensor) -> Tensor:
        with mixed_precision(images.device, self.plan.recipe.precision):
            return torch.unflatten(module(images.flatten(0, -4)), 0, images.shape[:-3])

    @torch.no_grad()
    def _pseudo_labels(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The network's own answers, and their weights, which are zero where it is unsure."""
        confidence, labels = self._outputs(self.module.eval(), images).softmax(-1).max(-1)
        self.module.train()
        return labels, self.class_weights.gather(-1, labels) * (confidence > _CONFIDENT)

    def _targets(self, labels: Tensor) -> Tensor:
        """Label smoothing spreads only over the classes that have labels."""
        seen = self.seen[..., None, :]
        own = (labels[..., None] == torch.arange(seen.shape[-1], device=seen.device)).float()
        return own.lerp(seen / seen.sum(-1, keepdim=True), self.plan.recipe.label_smoothing)

    def set_learning_rate(self) -> None:
        recipe = self.plan.recipe
        progress = (self.plan.network.steps_done + 0.5) / self.plan.steps
        for group in self.optimiser.param_groups:
            rate = group["share"] * recipe.rate(progress)
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
            group["weight_decay"] = recipe.weight_decay

    def check_is_finite(self) -> None:
        if not all(weight.isfinite().all() for weight in self.module.parameters()):
            done = self.plan.network.steps_done
            raise UserError(f"Training diverged by step {done}. Lower learning_rate.")


def train(plan: TrainPlan) -> None:
    network, context = plan.network, plan.context
    replicated = DistributedDataParallel(network) if context.world_size > 1 else network
    class_weights = plan.class_weights.to(context.device)
    step = TrainStep(plan, network, replicated, network.optimiser, class_weights, network.seen)
    while network.steps_done < plan.steps:
        network.train()
        for batch in plan.batches(plan.stretch(network.steps_done)):
            step.set_learning_rate()
            step(*batch)
            network.steps_done += 1
        step.check_is_finite()
        plan.inputs.on_progress(network.steps_done, plan.steps)
    network.steps_done = 0
