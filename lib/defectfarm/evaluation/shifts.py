"""Tests whether a lot differs from the held-out defects by more than wafers usually do.

Each side counts as fewer defects than it has, by how much the defects of one block are alike.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, xlogy

from defectfarm.evaluation.bounds import (
    LEAST_CORRELATION,
    effective_count,
    intraclass_correlation,
    usual_size,
)
from defectfarm.evaluation.metrics import Labels


class Reference:
    """One signal of the held-out defects: a number for each, or whether something happened."""

    def __init__(self, values: NDArray[Any], blocks: Labels) -> None:
        self.mean, self._deviation = float(values.mean()), float(values.std(ddof=1))
        self._freedom = max(len(values) / usual_size(blocks) - 1, 0.5)
        self._correlation = LEAST_CORRELATION
        if (extra := usual_size(blocks) - 1) and self._deviation:
            observed = np.square(np.bincount(blocks, values - self.mean)).sum()
            design_effect = observed * (1 + 1 / self._freedom) / len(values) / self._deviation**2
            self._correlation = min(max((design_effect - 1) / extra, LEAST_CORRELATION), 1)
        if extra and values.dtype == bool:  # a rare event may not have shown how it clumps
            self._correlation = max(self._correlation, intraclass_correlation(values, blocks))
        self._count = effective_count(blocks, self._correlation)

    def error(self, images: int, block_size: float) -> float:
        """The standard error of the gap between a usual lot's mean and its own."""
        return self._deviation * math.sqrt(1 / self._count + 1 / self._worth(images, block_size))

    def chance_of_mean(self, mean: float, images: int, block_size: float) -> float:
        """That a usual lot's is as far off, on this side."""
        return self._tail(abs(mean - self.mean) / (self.error(images, block_size) + 1e-3))

    def chance_of_share(self, share: float, images: int, block_size: float) -> float:
        """The same for a share, by a likelihood ratio, which also holds for rare events."""
        counts = np.array([self._worth(images, block_size), self._count])
        pooled = counts @ [share, self.mean] / counts.sum()
        gap = counts[0] * (share - pooled)
        gap = math.copysign(max(abs(gap) - 0.5, 0), gap)  # Yates's correction
        expected = np.outer(counts, [pooled, 1 - pooled])
        observed = (expected + gap * np.array([[1, -1], [-1, 1]])).clip(0)
        ratio = 2 * (xlogy(observed, observed) - xlogy(observed, expected)).sum()
        return self._tail(math.sqrt(max(ratio, 0)))

    def _worth(self, images: int, block_size: float) -> float:
        return images / (1 + (min(block_size, images) - 1) * self._correlation)

    def _tail(self, errors: float) -> float:
        return float(stdtr(self._freedom, -errors))
