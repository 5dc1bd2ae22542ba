"""Judges answers as a fab does: each class's purity, the share handled alone, and a rival."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from defectfarm.evaluation import bounds, metrics
from defectfarm.evaluation.intervals import Interval, group_weights, over_groups
from defectfarm.evaluation.metrics import Flags, Floats, Labels

_MOST_GROUPS = 2000


@dataclass(frozen=True)
class Scorecard:
    classes: list[str]
    truth: Labels
    answered: Labels
    blocks: Labels

    @classmethod
    def of(cls, truth: list[str], answered: list[str], blocks: ArrayLike) -> Self:
        """A class that the model does not know counts as an error."""
        classes, codes = np.unique(truth + answered, return_inverse=True)
        numbered = np.unique(blocks, return_inverse=True)[1]
        return cls(classes.tolist(), codes[: len(truth)], codes[len(truth) :], numbered)

    def scores(self) -> dict[str, float]:
        return metrics.scores(self.truth, self.answered, len(self.classes))

    def confusion(self) -> dict[str, dict[str, int]]:
        """By true class, and then by answer."""
        rows = metrics.confusion(self.truth, self.answered, len(self.classes)).tolist()
        named = (dict(zip(self.classes, row, strict=True)) for row in rows)
        return dict(zip(self.classes, named, strict=True))

    def per_class(self, automatic: Flags) -> dict[str, dict[str, Any]]:
        right, found = self.truth == self.answered, {}
        for code, name in enumerate(self.classes):
            is_own, is_answered = self.truth == code, self.answered == code
            found[name] = {
                "support": int(is_own.sum()),
                **self._rate("precision", right, is_answered),
                **self._rate("recall", right, is_own),
                **self._rate("automatic_share", automatic, is_answered),
                **self._rate("automatic_precision", right, is_answered & automatic),
                **self._rate("escapes", automatic & ~right, is_own),
            }
        return found

    def automatic(self, automatic: Flags) -> dict[str, Any]:
        share = self._rate("share", automatic, np.ones_like(automatic))
        return share | self._rate("precision", self.truth == self.answered, automatic)

    def _rate(self, name: str, events: Flags, among: Flags) -> dict[str, Any]:
        if not among.any():
            return {name: None, f"{name}_interval": None}
        interval = bounds.interval(events[among], self.blocks[among])
        return {name: interval.mean, f"{name}_interval": [interval.low, interval.high]}

    def lead_over(self, rival: "Scorecard") -> dict[str, Interval]:
        """By measure. Both have answered the same defects, and their blocks are resampled."""
        groups = self.blocks % _MOST_GROUPS
        weights = group_weights(count := int(groups.max()) + 1)

        def resampled(card: Scorecard) -> dict[str, Floats]:
            counts = metrics.class_counts(card.truth, card.answered, groups, len(card.classes))
            return metrics.scores_from_counts(np.tensordot(weights, counts, 1))

        ours, theirs = resampled(self), resampled(rival)
        return {
            measure: over_groups(ours[measure] - theirs[measure], count)
            for measure in ("macro_f1", "accuracy")
        }
