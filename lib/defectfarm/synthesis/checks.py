"""Screens synthetic defects before they are used."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d

from defectfarm.synthesis.levels import nearest_levels
from defectfarm.training.augmentation import every_turn
from defectfarm.training.tensors import as_images, resized

OUTCOMES = KEPT, *_FAULTS = "kept", "copied", "memorised", "collapsed"
_SIDE = 32
_LEAST_CHANGE = 0.15
_MEMORISED = 0.25
_LEAST_VARIETY = 0.25
_MOST_SHARED = 0.5
_FEWEST_TO_COMPARE = 8


@dataclass(frozen=True)
class Made:
    crops: Tensor
    originals: Tensor
    sources: NDArray[np.int64]
    """Which of the good crops each came from."""
    outcomes: NDArray[np.str_]

    @classmethod
    def screened(
        cls, crops: Tensor, originals: Tensor, sources: NDArray[np.int64], real: Tensor
    ) -> Self:
        levels = nearest_levels(torch.cat([originals, real]))
        crops = torch.cat([levels[part.int()] for part in crops.split(256)])
        return cls(crops, originals, sources, screen(crops, originals, real))

    @property
    def kept(self) -> Tensor:
        return self.crops[torch.from_numpy(self.outcomes == KEPT)]

    @property
    def kept_originals(self) -> Tensor:
        return self.originals[torch.from_numpy(self.outcomes == KEPT)]


def screen(made: Tensor, sources: Tensor, real: Tensor) -> NDArray[np.str_]:
    """For each made crop: `kept`, or `copied`, `memorised` or `collapsed`."""
    made, sources, real = (thumbnails(pixels) for pixels in (made, sources, real))
    change = made - sources
    # Lighting is no defect, so the change that the whole image shares does not count.
    local = _without_lighting(change)
    strongest = avg_pool2d(local, 2, 1).abs().amax((1, 2, 3))
    copied = strongest < _LEAST_CHANGE * _contrast(sources)

    nearest = torch.cdist(made.flatten(1), every_turn(real).flatten(0, 1).flatten(1)).amin(1)
    memorised = nearest < _MEMORISED * change.flatten(1).norm(dim=1)

    is_collapsed = variety(made, sources) < _LEAST_VARIETY or _repeats_one_edit(
        local, _without_lighting(real - sources.mean(0))
    )
    faults = [copied.cpu().numpy(), memorised.cpu().numpy(), np.full(len(made), is_collapsed)]
    return np.select(faults, _FAULTS, KEPT)


def _without_lighting(changes: Tensor) -> Tensor:
    return changes - changes.flatten(2).median(2).values[..., None, None]


def _repeats_one_edit(changes: Tensor, real_changes: Tensor) -> bool:
    """One edit every time is right only if most real defects show at least half of it."""
    shared = changes.mean(0).flatten()
    is_one_edit = shared @ shared > _MOST_SHARED * changes.flatten(1).square().sum(1).mean()
    is_real = (real_changes.flatten(1) @ shared).median() > shared @ shared / 2
    return len(changes) >= _FEWEST_TO_COMPARE and bool(is_one_edit and not is_real)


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
