"""Tells crops that are unlike the training data: blank, saturated, noise, another product.

Every model gets statistics of light, contrast, grain and colour. Some add their own embedding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from defectfarm.data.preprocessing import Pixels
from defectfarm.evaluation.metrics import Floats

_SIDE = 32
_USUAL_SHARE = 0.99
_ALLOWANCE = 1.25


Descriptors = dict[str, Floats]
"""Ways to describe some crops, each with one row a crop."""


def descriptors(views: Sequence[Pixels], embedding: Floats | None) -> Descriptors:
    """`views` are those of the same crops."""
    found = {"statistics": np.concatenate([statistics(view) for view in views], 1)}
    return found | ({} if embedding is None else {"embedding": embedding})


def richest(found: Descriptors) -> Floats:
    return found.get("embedding", found["statistics"])


def brightness_and_detail(crops: Pixels, found: Descriptors) -> Floats:
    """Of the main view. Blur takes fine detail away, and noise adds to it.

    Detail is measured by the Laplacian, since blur keeps the total slope of a hard edge.
    """
    step, plane = max(1, crops.shape[1] // _SIDE), crops[..., crops.shape[3] // 2]
    before, at, after = slice(0, -2, step), slice(1, -1, step), slice(2, None, step)
    laplacian = -4 * plane[:, at, at].astype(np.float32)
    for rows, columns in ((before, at), (after, at), (at, before), (at, after)):
        laplacian += plane[:, rows, columns]
    energy = np.square(laplacian).sum((1, 2)) / max(laplacian[0].size, 1)
    light, log_contrast = found["statistics"][:, :2].T
    return np.array([light, np.log(energy + 0.25) / 2 - log_contrast]).T


def is_flat(pixels: Pixels) -> NDArray[np.bool_]:
    """A fault of the camera, however many such images were trained on."""
    rows = pixels.reshape(len(pixels), pixels.shape[1], -1)
    return np.asarray(
        (rows == rows[:, :1]).all((1, 2)) & (pixels[:, 0] == pixels[:, 0, :1]).all((1, 2))
    )


@dataclass(frozen=True)
class OutOfDistribution:
    """Tests one descriptor against those of the training crops."""

    references: Floats
    """Training crops."""
    limit: float
    """How far from the nearest of them a crop may be."""

    @classmethod
    def fit(cls, references: Floats, blocks: Floats) -> Self:
        """Each crop is measured against other wafers or groups only, as a new one will be."""
        distances = cls(references, 0)._distances(references)
        blocks = blocks if len(set(blocks)) > 1 else np.arange(len(blocks), dtype=float)
        nearest = np.where(blocks[:, None] == blocks, np.inf, distances).min(1)
        usual = np.quantile(nearest, _USUAL_SHARE) if len(blocks) > 1 else 0
        return cls(references, max(1.0, _ALLOWANCE * float(usual)))

    def is_far(self, found: Floats) -> NDArray[np.bool_]:
        return np.asarray(self._distances(found).min(1) > self.limit)

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats, Floats, Floats]:
        centre, spread = self.references.mean(0), self.references.std(0) + 0.03
        scaled = (self.references - centre) / spread
        return centre, spread, np.ascontiguousarray(scaled.T), np.square(scaled).sum(1)

    def standardised(self, found: Floats) -> Floats:
        centre, spread, *_ = self._scaled
        return np.asarray((found - centre) / spread)

    def _distances(self, found: Floats) -> Floats:
        scaled, (*_, references, lengths) = self.standardised(found), self._scaled
        squares = np.square(scaled).sum(1, keepdims=True) + lengths - 2 * scaled @ references
        return np.asarray(np.sqrt(squares.clip(0)))


def unfamiliar(
    known: dict[str, OutOfDistribution], crops: Pixels, found: Descriptors
) -> list[bool]:
    """`crops` are those of the main view."""
    flags = is_flat(crops)
    for name, test in known.items():
        flags |= test.is_far(found[name])
    return list(flags.tolist())


def statistics(pixels: Pixels) -> Floats:
    """From a grid of pixels and their neighbours, since the endpoint pays for it on each image."""
    count, step = len(pixels), max(1, pixels.shape[1] // _SIDE)
    grid = pixels[:, :-1:step, :-1:step]
    planes = np.moveaxis(grid, 3, 1).reshape(count, grid.shape[3], -1).astype(np.float32)
    middle = pixels.shape[3] // 2  # green, or grey
    plane = planes[:, middle]
    neighbours = (pixels[:, 1::step, :-1:step, middle], pixels[:, :-1:step, 1::step, middle])
    # Sums and one array, since on a single image NumPy's calls cost more than its arithmetic.
    size = plane.shape[1]
    grain = sum(np.abs(other.reshape(count, -1) - plane).sum(1) / size for other in neighbours)
    means = planes.sum(2) / size
    light = means[:, middle]
    contrast = np.abs(plane - light[:, None]).sum(1) / size + 0.5
    found = [light / 255, np.log(contrast), np.log((grain + 0.5) / contrast)]
    found += [(plane <= 2).sum(1) / size, (plane >= 253).sum(1) / size]
    found += [(means[:, 0] - light) / 128, (means[:, -1] - light) / 128]
    return np.ascontiguousarray(np.array(found, np.float32).T)
