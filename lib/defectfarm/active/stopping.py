"""When more labels stop paying: accuracy cannot rise by more than the share of answers that change.

It watches unlabelled images of the pool, and so needs no held-out data.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from defectfarm.evaluation.metrics import Labels

_QUIET_ROUNDS = 2
_FEWEST_NEW_LABELS = 25


@dataclass
class StopRule:
    labels: int = 0
    guesses: list[int] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)
    """The share of answers that each round changed, for 100 labels."""

    def see(self, labels: int, guesses: Labels, is_unlabelled: NDArray[np.bool_]) -> None:
        if self.guesses and labels - self.labels < _FEWEST_NEW_LABELS:
            return
        if self.guesses:
            changed = (guesses != self.guesses)[is_unlabelled].sum() / (is_unlabelled.sum() or 1)
            # A model that gives one answer to everything is steady, and has learnt nothing.
            is_stuck = len(set(guesses)) == 1
            self.changes.append(1.0 if is_stuck else float(changed * 100 / (labels - self.labels)))
        self.labels, self.guesses = labels, guesses.tolist()

    def is_met(self, under: float) -> bool:
        return len(self.changes) >= _QUIET_ROUNDS and max(self.changes[-_QUIET_ROUNDS:]) < under
