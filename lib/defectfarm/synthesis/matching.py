"""Finds the good images that look most like the defects.

A generator that starts from these has only the defect to learn, and not its usual surroundings.
"""

import torch
from torch import Tensor

from defectfarm.models.augmentation import every_turn
from defectfarm.models.tensors import resized
from defectfarm.synthesis.region import Region

_SIDE = 16


def likest_first(good: Tensor, defective: Tensor, region: Region, turns: bool) -> Tensor:
    """An order of the good crops in which the defects take turns to pick their nearest."""
    goods, defects = (
        torch.cat([resized(region.cut(part), _SIDE) for part in crops.split(256)])
        for crops in (good, defective)
    )
    views = every_turn(defects) if turns else defects[None]
    distances = torch.stack(
        [torch.cdist(view.flatten(1), goods.flatten(1)) for view in views]
    ).amin(0)
    places = distances.argsort(dim=1, stable=True).argsort(dim=1)
    return places.amin(0).argsort(stable=True)
