"""The part of a crop that a generator works on, and the good crops that match the defects there."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from defectfarm.synthesis.cyclegan.config import CycleGanConfig
from defectfarm.training.augmentation import every_turn
from defectfarm.training.tensors import as_images, as_pixels, resized

_SMALLEST_SIDE = 32
_BATCH = 16


@dataclass(frozen=True)
class Region:
    share: float
    """Of the crop's side, around its centre."""
    side: int
    """In pixels, as the networks see it."""
    edits: bool

    @classmethod
    def of(cls, settings: CycleGanConfig, centred: bool) -> Self:
        """`centred` says that each defect is known to be in the middle of its crop."""
        share = settings.region if centred and settings.edits else 1
        return cls(share, max(_SMALLEST_SIDE, round(settings.size * share / 4) * 4), settings.edits)

    def window(self) -> Tensor | None:
        """How far each pixel may change. It fades out, so that an edit leaves no seam."""
        if not self.edits:
            return None
        if self.share == 1:
            return torch.ones(self.side, self.side)
        from_edge = self.side / 2 - (torch.arange(self.side) - (self.side - 1) / 2).abs()
        ramp = (from_edge / (self.side / 8) - 0.5).clamp(0, 1)
        return ramp.outer(ramp)

    def cut(self, pixels: Tensor) -> Tensor:
        margin, size = self._margin(pixels), pixels.shape[1]
        inner = as_images(pixels[:, margin : size - margin, margin : size - margin])
        return resized(inner, self.side) * 2 - 1

    @torch.no_grad()
    def translate(self, generator: nn.Module, pixels: Tensor) -> Tensor:
        """Only the change is scaled, so crops larger than the networks keep their detail."""
        margin, size, parts = self._margin(pixels), pixels.shape[1], []
        for batch in pixels.split(_BATCH):
            inner = self.cut(batch)
            change = resized((generator(inner) - inner) / 2, size - 2 * margin)
            parts.append(as_pixels(as_images(batch) + pad(change, [margin] * 4)))
        return torch.cat(parts)

    def _margin(self, pixels: Tensor) -> int:
        size = int(pixels.shape[1])
        return min(round(size * (1 - self.share) / 2), (size - 1) // 2)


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
