"""Trains a module on several cores, with the same results on any number of them.

Threads inside one operation would change the order of its sums. So a batch is always cut into the
same shards, each shard is the work of one core, and their gradients are added in order.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from defectfarm.training.context import TrainContext

_SHARD = 8


def in_shards(module: nn.Module, images: Tensor, context: TrainContext) -> Tensor:
    """`module(images)`, for a module that treats each image by itself and draws nothing."""
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    return torch.as_tensor(_Sharded.apply(module, images, context, *weights))


class _Sharded(torch.autograd.Function):
    @staticmethod
    def forward(
        saved: Any, module: nn.Module, images: Tensor, context: TrainContext, *weights: Tensor
    ) -> Tensor:
        # Both are settings of the thread.
        dtype, is_mixed = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

        def run(shard: Tensor) -> Tensor:
            with torch.enable_grad(), torch.autocast("cpu", dtype, is_mixed, cache_enabled=False):
                return torch.as_tensor(module(shard))

        saved.context, saved.weights, saved.lanes = context, weights, context.lanes()
        saved.outputs = context.map(run, images.split(_SHARD), saved.lanes)
        return torch.cat(saved.outputs)

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        def run(shard: tuple[Tensor, Tensor]) -> Any:
            return torch.autograd.grad(shard[0], saved.weights, shard[1], materialize_grads=True)

        shards = list(zip(saved.outputs, gradients[0].split(_SHARD), strict=True))
        found = saved.context.map(run, shards, saved.lanes)
        return None, None, None, *(reduce(torch.add, parts) for parts in zip(*found, strict=True))
