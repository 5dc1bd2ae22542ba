"""What a query strategy may know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.metrics import Floats

Vectors = NDArray[Any]


@dataclass
class Candidates:
    """The unlabelled pool. The model runs over it only if someone asks what it thinks."""

    rows: Rows
    """In random order, which breaks ties without favouring the start of the manifest."""
    ask_model: Callable[[Rows], tuple[Floats, Vectors]]
    """Gives probabilities and embeddings."""
    wanted: int = 1
    labelled: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    preference: Floats | None = None
    """A factor on how much each is wanted."""

    @property
    def batch_size(self) -> int:
        return min(self.wanted, len(self.rows))

    @cached_property
    def weights(self) -> Floats:
        return np.ones(len(self.rows), np.float32) if self.preference is None else self.preference

    @cached_property
    def _answers(self) -> tuple[Floats, Vectors]:
        return self.ask_model(self.rows)

    @property
    def probabilities(self) -> Floats:
        return self._answers[0]

    @property
    def embeddings(self) -> Vectors:
        return self._answers[1]

    @cached_property
    def labelled_embeddings(self) -> Vectors:
        return self.ask_model(self.labelled)[1] if len(self.labelled) else self.embeddings[:0]

    @cached_property
    def margins(self) -> Floats:
        # The added column is the runner-up when there is a single class.
        ordered = np.sort(np.pad(self.probabilities, ((0, 0), (1, 0))), 1)
        return np.asarray(ordered[:, -1] - ordered[:, -2])

    def by_doubt(self, doubt: Floats) -> Rows:
        return self.rows[np.argsort(-doubt * self.weights, kind="stable")]

    def led_by(self, picks: Sequence[int]) -> Rows:
        """These places first. The others follow by their margin, for a filter to refill from."""
        first, rest = self.rows[list(picks)], self.by_doubt(1 - self.margins)
        return np.concatenate([first, rest[~np.isin(rest, first)]])
