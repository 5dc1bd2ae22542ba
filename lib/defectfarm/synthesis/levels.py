"""Keeps synthetic images to the grey levels that real ones have."""

import torch
from torch import Tensor


def nearest_levels(real: Tensor) -> Tensor:
    """For each 8-bit value, the nearest in `real`. Grey in binary data would give a fake away."""
    present = real.flatten().bincount().nonzero()[:, 0]
    distances = (torch.arange(256, device=real.device)[:, None] - present).abs()
    return present[distances.argmin(1)].byte()
