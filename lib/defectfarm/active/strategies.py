"""Query strategies. Each ranks the unlabelled pool, most wanted first."""

from collections.abc import Callable

import numpy as np

from defectfarm.active import batches
from defectfarm.active.candidates import Candidates
from defectfarm.data.datasets import Rows

_FEW_LABELS = 150


def least_margin(pool: Candidates) -> Rows:
    return pool.by_doubt(1 - pool.margins)


def least_confidence(pool: Candidates) -> Rows:
    return pool.by_doubt(1 - pool.probabilities.max(1))


def entropy(pool: Candidates) -> Rows:
    return pool.by_doubt(-(pool.probabilities * np.log(pool.probabilities.clip(1e-30))).sum(1))


def staged(pool: Candidates) -> Rows:
    """Spreading a batch pays while labels are few, and the plain margin does better later."""
    return batches.herding(pool) if len(pool.labelled) < _FEW_LABELS else least_margin(pool)


def random(pool: Candidates) -> Rows:
    """The rows are shuffled already, so their places serve as the draws of a weighted lottery."""
    return pool.by_doubt(1 / -np.log1p(-(np.arange(len(pool.rows)) + 0.5) / len(pool.rows)))


STRATEGIES: dict[str, Callable[[Candidates], Rows]] = {
    "staged": staged,
    "least_margin": least_margin,
    "least_confidence": least_confidence,
    "entropy": entropy,
    "badge": batches.badge,
    "core_set": batches.core_set,
    "typiclust": batches.typiclust,
    "herding": batches.herding,
    "random": random,
}
