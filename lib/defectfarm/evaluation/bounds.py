"""Bounds on an error rate, from defects that come in blocks such as wafers or frames."""

import math

import numpy as np
from scipy.special import betaincinv

from defectfarm.evaluation.intervals import Interval
from defectfarm.evaluation.metrics import Flags, Labels

RISK = 0.1
"""The chance that a bound does not hold."""
LEAST_CORRELATION = 0.1
"""A few blocks cannot show that they are alike, so none counts for more than ten defects."""


def images_needed(rate: float) -> int:
    """How many independent images without an error show that the error rate is at most `rate`."""
    return math.ceil(math.log(RISK) / math.log1p(-rate)) if rate < 1 else 0


def intraclass_correlation(events: Flags, blocks: Labels) -> float:
    """How much the events keep to the same blocks, from 0.1 to 1.

    It adds one imagined event that fills its block, so few events give a cautious answer.
    """
    extra = usual_size(blocks) - 1
    if not extra:
        return 1.0
    observed, independent = _variances(events, blocks)
    estimate = (observed - independent + extra) / (extra * (independent + 1))
    return min(max(estimate, LEAST_CORRELATION), 1.0)


def effective_count(blocks: Labels, correlation: float) -> float:
    """How many independent images these are worth, by Kish's design effect."""
    return len(blocks) / (1 + (usual_size(blocks) - 1) * correlation)


def upper_bound(errors: Flags, blocks: Labels, correlation: float, risk: float = RISK) -> float:
    """Clopper and Pearson's bound at the effective count, as in Korn and Graubard (1998)."""
    if errors.all():
        return 1.0
    count, rate = effective_count(blocks, correlation), float(errors.mean())
    observed, independent = _variances(errors, blocks)
    if observed:  # these errors may keep together more than `correlation` says
        count = min(count, len(errors) * independent / observed)
    return float(betaincinv(count * rate + 1, count * (1 - rate), 1 - risk))


def interval(events: Flags, blocks: Labels) -> Interval:
    """The share of events, with its 95% interval."""
    correlation = intraclass_correlation(events, blocks)
    low, high = (upper_bound(side, blocks, correlation, 0.025) for side in (~events, events))
    return Interval(float(events.mean()), 1 - low, high)


def usual_size(blocks: Labels) -> float:
    """The size of the block that a random defect is in."""
    return float(np.square(np.bincount(blocks)).sum() / len(blocks))


def _variances(events: Flags, blocks: Labels) -> tuple[float, float]:
    """The variance of the number of events: as the blocks show it, and for independent defects."""
    rate = float(events.mean())
    residuals = np.bincount(blocks, events - rate)
    return float(np.square(residuals).sum()), len(events) * rate * (1 - rate)
