"""The augmentations that `compare` can name, and the training set that each makes."""

from dataclasses import dataclass

import numpy as np

from defectfarm.data.store.datasets import Rows
from defectfarm.errors import suggestion
from defectfarm.evaluation.metrics import Labels
from defectfarm.models.anomaly.base import DEFECTIVE, GOOD
from defectfarm.training.crops import Crops

CHEAP = ("none", "class_weights", "oversampling", "classic", "paste")
GENERATORS = ("cyclegan", "enhanced_cyclegan")
SCRATCHES, TRANSPLANT, STORED = "scratches", "transplant", "stored"
NAMES = (*CHEAP, SCRATCHES, TRANSPLANT, *GENERATORS, STORED)


def parts(augmentation: str) -> list[str]:
    """`classic+cyclegan` uses both."""
    return augmentation.split("+")


def checked_augmentation(augmentation: str) -> str:
    for part in parts(augmentation):
        if part not in NAMES:
            raise ValueError(f"unknown augmentation {part!r}. {suggestion(part, NAMES)}")
    return augmentation


def is_cheap(augmentation: str) -> bool:
    return set(parts(augmentation)) <= set(CHEAP)


@dataclass(frozen=True)
class Examples:
    """A detector's training images."""

    crops: Crops
    """The good ones, then the real defects, then the added defects."""
    good: int
    real: int

    @property
    def added(self) -> int:
        return len(self.crops) - self.good - self.real

    def rows_and_labels(self, balanced: bool, real_share: float) -> tuple[Rows, Labels]:
        """Balancing repeats defects until they are as many as good images."""
        good, real, added = np.split(np.arange(len(self.crops)), [self.good, self.good + self.real])
        if balanced and len(real):
            total = max(len(good), len(real) + len(added))
            real = np.resize(real, max(len(real), round(total * (real_share if len(added) else 1))))
            added = np.resize(added, max(len(added), total - len(real)) if len(added) else 0)
        labels = np.repeat([GOOD, DEFECTIVE], [len(good), len(real) + len(added)])
        return np.concatenate([good, real, added]), labels
