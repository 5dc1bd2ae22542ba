"""Makes synthetic defects with a trained generator, and screens them before they are used."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from defectfarm.synthesis import checks
from defectfarm.synthesis.region import Region
from defectfarm.training.augmentation import every_turn
from defectfarm.training.tensors import as_images, resized

OUTCOMES = KEPT, *_FAULTS = "kept", "copied", "memorised", "collapsed"
_SIDE = 32
_LEAST_CHANGE = 0.15
_MEMORISED = 0.25
_LEAST_VARIETY = 0.25


def screen(made: Tensor, sources: Tensor, real: Tensor) -> NDArray[np.str_]:
    """For each made crop: `kept`, or `copied`, `memorised` or `collapsed`."""
    made, sources, real = (thumbnails(pixels) for pixels in (made, sources, real))
    change = made - sources
    # Lighting is no defect, so the change that the whole image shares does not count.
    local = change - change.flatten(2).median(2).values[..., None, None]
    strongest = avg_pool2d(local, 2, 1).abs().amax((1, 2, 3))
    copied = strongest < _LEAST_CHANGE * _contrast(sources)

    nearest = torch.cdist(made.flatten(1), every_turn(real).flatten(0, 1).flatten(1)).amin(1)
    memorised = nearest < _MEMORISED * change.flatten(1).norm(dim=1)

    collapsed = np.full(len(made), variety(made, sources) < _LEAST_VARIETY)
    faults = [copied.cpu().numpy(), memorised.cpu().numpy(), collapsed]
    return np.select(faults, _FAULTS, KEPT)


def thumbnails(pixels: Tensor) -> Tensor:
    """Small enough that noise and texture average out."""
    return torch.cat([resized(as_images(part), _SIDE) for part in pixels.split(64)])


def variety(made: Tensor, sources: Tensor) -> float:
    """How much the made images differ from each other, as a share of how much their sources do."""
    spread_of_made, spread_of_sources = (
        float(images.var(0, correction=0).sum().sqrt()) for images in (made, sources)
    )
    return spread_of_made / spread_of_sources if spread_of_sources else 1.0


def _contrast(sources: Tensor) -> float:
    """The usual range within an image, so that faint images are not held to a bold standard."""
    ranges = sources.amax((2, 3)) - sources.amin((2, 3))
    return max(float(ranges.amax(1).median()), 0.1)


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

    @property
    def kept_originals(self) -> Tensor:
        return self.originals[torch.from_numpy(self.outcomes == checks.KEPT)]


def make(
    generator: nn.Module, region: Region, good: Tensor, real: Tensor, count: int, turns: bool
) -> Made:
    """Up to `count`. Once each good crop has been used, its flips and turns follow."""
    views = every_turn(good[:count].permute(0, 3, 1, 2))[: None if turns else 1]
    originals = views.flatten(0, 1)[:count].permute(0, 2, 3, 1).contiguous()
    crops = _in_levels_of(torch.cat([originals, real]), region.translate(generator, originals))
    sources = np.arange(len(crops)) % len(good)
    return Made(crops, originals, sources, checks.screen(crops, originals, real))


def _in_levels_of(real: Tensor, made: Tensor) -> Tensor:
    """Grey in black-and-white data would give a synthetic image away, so it takes the nearest."""
    present = real.flatten().bincount().nonzero()[:, 0]
    distances = (torch.arange(256, device=real.device)[:, None] - present).abs()
    return present[distances.argmin(1)].byte()[made.int()]
