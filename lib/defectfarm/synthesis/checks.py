"""What a generator makes is screened before it is called defective."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d

from defectfarm.models.augmentation import every_turn
from defectfarm.models.tensors import as_images, resized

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
