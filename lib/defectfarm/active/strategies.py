"""Query strategies. Each ranks the unlabelled pool, most wanted first."""

from collections.abc import Callable

import numpy as np

from defectfarm.active import batches
from defectfarm.active.candidates import Candidates
from defectfarm.data.store.datasets import Rows
from defectfarm.errors import UserError, suggestion
from defectfarm.plugins import imported, is_import_path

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


def rank(strategy: str, pool: Candidates) -> Rows:
    if strategy in STRATEGIES:
        return STRATEGIES[strategy](pool)
    ranking = np.asarray(imported(strategy)(pool))
    if not np.array_equal(np.sort(ranking), np.sort(pool.rows)):
        raise UserError(f"{strategy} must return each of `pool.rows` once, most wanted first.")
    return ranking


def names_a_strategy(name: str) -> str:
    if name not in STRATEGIES and not (is_import_path(name) and callable(imported(name))):
        raise ValueError(f"unknown strategy {name!r}. {suggestion(name, STRATEGIES)}")
    return name
