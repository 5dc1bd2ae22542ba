"""95% intervals over seeds, and the paired bootstrap over seeds and test groups."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from defectfarm.evaluation.metrics import Floats

RESAMPLES = 1000


@dataclass(frozen=True)
class Interval:
    """With a single seed, `low` and `high` are None."""

    mean: float
    low: float | None = None
    high: float | None = None

    @property
    def sign(self) -> int:
        """1 or -1 when the whole interval lies above or below zero, else 0."""
        if self.low is None or self.high is None:
            return 0
        return int(self.low > 0) - int(self.high < 0)


def over_seeds(values: ArrayLike) -> Interval:
    seeds = np.asarray(values, float)
    mean = float(seeds.mean())
    if len(seeds) < 2:
        return Interval(mean)
    half = _half_width(float(seeds.std() / np.sqrt(len(seeds))), len(seeds))
    return Interval(mean, mean - half, mean + half)


def group_weights(groups: int) -> Floats:
    """How often each test group is drawn in each resample. Row 0 is the test split itself."""
    drawn = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), RESAMPLES)
    return np.vstack([np.ones(groups), drawn]).astype(np.float32)


def over_groups(resampled: Floats, groups: int) -> Interval:
    """Of one model's score for each row of `group_weights`."""
    mean = float(resampled[0])
    if groups < 2:
        return Interval(mean)
    half = _half_width(float(np.nanstd(resampled[1:])), groups)
    return Interval(mean, mean - half, mean + half)


def paired_difference(first: Floats, second: Floats, groups: int) -> Interval:
    """Both are seeds × rows of `group_weights`, so they share their seeds and their resamples.

    Resampling seeds has a closed form, so only groups are drawn. The two widths add in squares.
    """
    difference = first - second
    seeds = over_seeds(difference[:, 0])
    if seeds.high is None:
        return seeds
    of_groups = _half_width(float(np.nanstd(difference[:, 1:].mean(0))), max(groups, 2))
    half = float(np.hypot(seeds.high - seeds.mean, of_groups))
    return Interval(seeds.mean, seeds.mean - half, seeds.mean + half)


def _half_width(bootstrap_error: float, draws: int) -> float:
    """Percentiles of a few resampled things are far too narrow, so Student's t sets the width."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(draws - 1, 0.975) * bootstrap_error * np.sqrt(draws / (draws - 1)))
