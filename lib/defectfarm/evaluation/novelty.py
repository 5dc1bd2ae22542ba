"""Tells crops that are unlike the training data: blank, saturated, noise, another product.

It looks at light, contrast, texture and colour, so it works the same for every kind of model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from defectfarm.data.preprocessing import Pixels
from defectfarm.evaluation.metrics import Floats

_SIDE = 32
_USUAL_SHARE = 0.99
_ALLOWANCE = 1.5


@dataclass(frozen=True)
class Familiarity:
    references: Floats
    """Statistics of training crops."""
    limit: float
    """How far from the nearest of them a crop may be."""

    @classmethod
    def fit(cls, pixels: Pixels, blocks: Floats) -> Self:
        """Each crop is measured against other wafers or groups only, as a new one will be."""
        found = cls(statistics(pixels), 0)
        distances = found._distances(found.references)
        blocks = blocks if len(set(blocks)) > 1 else np.arange(len(blocks), dtype=float)
        nearest = np.where(blocks[:, None] == blocks, np.inf, distances).min(1)
        usual = np.quantile(nearest, _USUAL_SHARE) if len(blocks) > 1 else 0
        return cls(found.references, max(1.0, _ALLOWANCE * float(usual)))

    def unfamiliar(self, pixels: Pixels) -> list[bool]:
        # A flat image is a fault of the camera, however many of them were trained on.
        flat = (pixels == pixels[:, :1, :1]).reshape(len(pixels), -1).all(1)
        far = self._distances(statistics(pixels)).min(1) > self.limit
        return list((flat | far).tolist())

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats, Floats, Floats]:
        centre, spread = self.references.mean(0), self.references.std(0) + 0.03
        scaled = (self.references - centre) / spread
        return centre, spread, np.ascontiguousarray(scaled.T), np.square(scaled).sum(1)

    def _distances(self, found: Floats) -> Floats:
        centre, spread, references, lengths = self._scaled
        scaled = (found - centre) / spread
        squares = np.square(scaled).sum(1, keepdims=True) + lengths - 2 * scaled @ references
        return np.asarray(np.sqrt(squares.clip(0)))


def statistics(pixels: Pixels) -> Floats:
    """From a grid of pixels and their neighbours, since the endpoint pays for it on each image."""
    count, step = len(pixels), max(1, pixels.shape[1] // _SIDE)
    grid = pixels[:, :-1:step, :-1:step]
    planes = np.moveaxis(grid, 3, 1).reshape(count, grid.shape[3], -1).astype(np.float32)
    middle = pixels.shape[3] // 2  # green, or grey
    plane = planes[:, middle]
    neighbours = (pixels[:, 1::step, :-1:step, middle], pixels[:, :-1:step, 1::step, middle])
    grain = sum(np.abs(other.reshape(count, -1) - plane).mean(1) for other in neighbours)
    light = plane.mean(1)
    contrast = np.abs(plane - light[:, None]).mean(1)
    tints = planes.mean(2) - light[:, None]
    return np.column_stack(
        [
            light / 255,
            np.log(contrast + 0.5),
            np.log((grain + 0.5) / (contrast + 0.5)),
            (plane <= 2).mean(1),
            (plane >= 253).mean(1),
            tints[:, [0, -1]] / 128,
        ]
    ).astype(np.float32)
