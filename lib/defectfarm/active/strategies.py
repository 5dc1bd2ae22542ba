"""Query strategies. Each ranks the unlabelled pool, most wanted first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from defectfarm.data.datasets import Rows
from defectfarm.evaluation.metrics import Floats


@dataclass
class Candidates:
    """The unlabelled pool. The model runs over it only if someone asks what it thinks."""

    rows: Rows
    """In random order, which breaks ties without favouring the start of the manifest."""
    ask_model: Callable[[Rows], Floats]

    @cached_property
    def probabilities(self) -> Floats:
        return self.ask_model(self.rows)

    @cached_property
    def margins(self) -> Floats:
        # The added column is the runner-up when there is a single class.
        ordered = np.sort(np.pad(self.probabilities, ((0, 0), (1, 0))), 1)
        return np.asarray(ordered[:, -1] - ordered[:, -2])

    def ascending(self, scores: Floats) -> Rows:
        return self.rows[np.argsort(scores, kind="stable")]


def least_margin(pool: Candidates) -> Rows:
    return pool.ascending(pool.margins)


def least_confidence(pool: Candidates) -> Rows:
    return pool.ascending(pool.probabilities.max(1))


def entropy(pool: Candidates) -> Rows:
    return pool.ascending((pool.probabilities * np.log(pool.probabilities.clip(1e-30))).sum(1))


def random(pool: Candidates) -> Rows:
    return pool.rows


STRATEGIES: dict[str, Callable[[Candidates], Rows]] = {
    "least_margin": least_margin,
    "least_confidence": least_confidence,
    "entropy": entropy,
    "random": random,
}
