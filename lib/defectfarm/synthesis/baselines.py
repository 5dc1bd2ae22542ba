"""Cheap ways to more defects. Good images get the same treatment, so its traces tell nothing."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from defectfarm.synthesis.checks import thumbnails
from defectfarm.training.augmentation import DRAWS, augment
from defectfarm.training.tensors import as_images, as_pixels

_PATCH_RADIUS = 0.22
_BATCH = 64


def picks(pixels: Tensor, count: int, stream: torch.Generator) -> Tensor:
    """`count` crops in random order, none twice before all have come once."""
    return pixels[torch.randperm(len(pixels), generator=stream)[torch.arange(count) % len(pixels)]]


def classic(pixels: Tensor, count: int, stream: torch.Generator, turns: bool, views: int) -> Tensor:
    """Flipped, turned, zoomed, shifted and relit copies."""
    draws = torch.rand(count, DRAWS, generator=stream).to(pixels.device)
    batches = zip(picks(pixels, count, stream).split(_BATCH), draws.split(_BATCH), strict=True)
    return torch.cat(
        [as_pixels(augment(as_images(crops), row, turns, views)) for crops, row in batches]
    )


def paste(
    good: Tensor, defective: Tensor, count: int, stream: torch.Generator, centred: bool
) -> tuple[Tensor, Tensor]:
    """Discs from good images and from defects, each set onto a good image where it was cut."""
    places = torch.zeros(len(defective), 2) if centred else _where_they_differ(defective, good)
    donors = picks(torch.arange(len(defective)), count, stream)
    size = good.shape[1]
    line = (torch.arange(size) + 0.5) / size - 0.5

    def pasted(patches: Tensor) -> Tensor:
        result = picks(good, count, stream)
        for crop, patch, (y, x) in zip(result, patches, places[donors], strict=True):
            distance = torch.hypot(line[:, None] - y, line - x).to(crop.device)
            cover = ((_PATCH_RADIUS - distance) / 0.04 + 0.5).clamp(0, 1)[..., None]
            crop.copy_(crop.float().lerp(patch.float(), cover).round())
        return result

    return pasted(picks(good, count, stream)), pasted(defective[donors])


def _where_they_differ(defective: Tensor, good: Tensor) -> Tensor:
    """With no position given, a defect is taken to be where the most similar good image differs."""
    defects, others = thumbnails(defective), thumbnails(good)
    twins = others[torch.cdist(defects.flatten(1), others.flatten(1)).argmin(1)]
    difference = avg_pool2d((defects - twins).abs().mean(1), 5, 1, 2).cpu()
    peaks = torch.unravel_index(difference.flatten(1).argmax(1), difference.shape[1:])
    return (torch.stack(peaks, 1) + 0.5) / difference.shape[1] - 0.5
