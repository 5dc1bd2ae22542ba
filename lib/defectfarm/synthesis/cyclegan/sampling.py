"""Makes synthetic defects with a trained generator."""

import numpy as np
from torch import Tensor, nn

from defectfarm.synthesis.checks import Made
from defectfarm.synthesis.cyclegan.region import Region
from defectfarm.training.augmentation import every_turn


def make(
    generator: nn.Module, region: Region, good: Tensor, real: Tensor, count: int, turns: bool
) -> Made:
    """Up to `count`. Once each good crop has been used, its flips and turns follow."""
    views = every_turn(good[:count].permute(0, 3, 1, 2))[: None if turns else 1]
    originals = views.flatten(0, 1)[:count].permute(0, 2, 3, 1).contiguous()
    sources = np.arange(len(originals)) % len(good)
    return Made.screened(region.translate(generator, originals), originals, sources, real)
