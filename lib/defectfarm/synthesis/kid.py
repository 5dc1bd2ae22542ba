"""The kernel distance between made defects and real ones (Bińkowski et al. 2018)."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from defectfarm.synthesis.checks import thumbnails
from defectfarm.training.devices import seeded

_IMAGES = 64

Features = Callable[[Tensor], Tensor]
"""From 8-bit crops to a row for each."""


def flat_thumbnails(pixels: Tensor) -> Tensor:
    return thumbnails(pixels).flatten(1)


@torch.no_grad()
def kernel_distance(made: Tensor, real: Tensor, features: Features) -> float:
    from torchmetrics.image.kid import KernelInceptionDistance  # slow to import

    if (subset := min(len(made), len(real), _IMAGES)) < 2:
        return torch.nan
    sets = [features(pixels[: 4 * _IMAGES]) for pixels in (made, real)]
    centre, spread = sets[1].mean(0), sets[1].var(0).mean().sqrt().clamp(1e-6)
    with warnings.catch_warnings(action="ignore"), seeded(0):
        # Only the first rank comes here, so waiting for the others would never end.
        metric = KernelInceptionDistance(nn.Identity(), subset_size=subset, sync_on_compute=False)
        for is_real, found in enumerate(sets):
            metric.update(((found - centre) / spread).cpu(), real=bool(is_real))
        return float(metric.compute()[0])
