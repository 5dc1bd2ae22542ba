"""What a score has to beat: always answering the commonest class."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Baseline:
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
