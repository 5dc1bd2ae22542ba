"""Says in words what a score or a paired difference shows, and what it has to beat."""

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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(score: Interval | float) -> str:
    if not isinstance(score, Interval):
        return f"{score:.1%}"
    spread = "" if score.high is None else f" ± {100 * (score.high - score.mean):.1f}"
    return f"{score.mean:.1%}{spread}"


def points(difference: Interval) -> str:
    text = f"{100 * difference.mean:+.1f} points"
    if difference.low is None or difference.high is None:
        return text
    return f"{text}, 95% interval {100 * difference.low:+.1f} to {100 * difference.high:+.1f}"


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
