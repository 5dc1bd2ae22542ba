"""Says in words what a score or a paired difference shows, and what it has to beat."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from defectfarm.evaluation.intervals import Interval

MEASURE_NAMES = {"accuracy": "accuracy", "macro_f1": "macro F1", "weighted_f1": "weighted F1"}
RANKING_NAMES = {
    "auroc": "AUROC",
    "recall_at_5pct_false_alarms": "recall at 5% false alarms",
    "recall_at_1pct_false_alarms": "recall at 1% false alarms",
}


def percent(score: Interval | float) -> str:
    score = score if isinstance(score, Interval) else Interval(score)
    if math.isnan(score.mean):
        return "–"
    if score.low is None or score.high is None or math.isnan(score.low):
        return f"{score.mean:.1%}"
    if score.low < 0 or score.high > 1:  # few seeds give an interval that no share could fill
        return f"{score.mean:.1%} ({max(100 * score.low, 0):.3g}–{min(100 * score.high, 100):.3g})"
    return f"{score.mean:.1%} ± {100 * (score.high - score.mean):.1f}"


def points(difference: Interval) -> str:
    text = f"{100 * difference.mean:+.1f} points"
    if difference.low is None or difference.high is None:
        return text
    low, high = max(100 * difference.low, -100), min(100 * difference.high, 100)
    return f"{text}, 95% interval {low:+.1f} to {high:+.1f}"


def comparison(first: str, second: str, difference: Interval, measure: str) -> str:
    """A verdict in one sentence. It names a winner only when the interval leaves out zero."""
    if difference.low is None:
        return f"One seed gives no verdict on {first} against {second}."
    outcome = {
        1: f"{first} beat {second}",
        -1: f"{first} lost to {second}",
        0: f"No difference shown between {first} and {second}",
    }
    return f"{outcome[difference.sign]} ({measure}: {points(difference)})."


@dataclass(frozen=True)
class Baseline:
    """The trivial classifier, which always answers the commonest class."""

    label: str
    accuracy: float
    macro_f1: float
    untested: list[str]
    """Classes that have no image among those scored."""

    @classmethod
    def of(cls, labels: Iterable[str], classes: Iterable[str]) -> Self:
        counts = Counter(labels)
        label = max(sorted(counts), key=counts.__getitem__)
        share = counts[label] / counts.total()
        untested = [name for name in classes if name not in counts]
        return cls(label, share, 2 * share / (1 + share) / len(counts), untested)

    def sentences(self, split: str) -> list[str]:
        found = [
            f"Always answering {self.label}, the commonest class, scores {self.accuracy:.1%} "
            f"accuracy and {self.macro_f1:.1%} macro F1 on the {split} images."
        ]
        if self.untested:
            found.append(f"There is no {split} image of {', '.join(self.untested)}.")
        return found
