"""Turns good crops into screened synthetic defects with a trained generator."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from defectfarm.models.augmentation import every_turn
from defectfarm.synthesis import checks
from defectfarm.synthesis.region import Region


@dataclass(frozen=True)
class Made:
    crops: Tensor
    originals: Tensor
    sources: NDArray[np.int64]
    """Which of the good crops each came from."""
    outcomes: NDArray[np.str_]

    @property
    def kept(self) -> Tensor:
        return self.crops[torch.from_numpy(self.outcomes == checks.KEPT)]


def make(
    translator: nn.Module, region: Region, good: Tensor, real: Tensor, count: int, turns: bool
) -> Made:
    """Up to `count`. Once each good crop has been used, its flips and turns follow."""
    views = every_turn(good[:count].permute(0, 3, 1, 2))[: None if turns else 1]
    originals = views.flatten(0, 1)[:count].permute(0, 2, 3, 1).contiguous()
    crops = _in_levels_of(torch.cat([originals, real]), region.translate(translator, originals))
    sources = np.arange(len(crops)) % len(good)
    return Made(crops, originals, sources, checks.screen(crops, originals, real))


def _in_levels_of(real: Tensor, made: Tensor) -> Tensor:
    """Grey in black-and-white data would give a synthetic image away, so it takes the nearest."""
    present = real.flatten().bincount().nonzero()[:, 0]
    distances = (torch.arange(256, device=real.device)[:, None] - present).abs()
    return present[distances.argmin(1)].byte()[made.int()]
