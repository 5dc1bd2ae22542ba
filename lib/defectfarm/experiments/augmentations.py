"""The augmentations that `compare` can name, and the training set that each makes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from defectfarm.data.datasets import Rows
from defectfarm.errors import suggestion
from defectfarm.evaluation.metrics import Labels
from defectfarm.models.recognisers.base import DEFECTIVE, GOOD

CHEAP = ("none", "class_weights", "oversampling", "classic", "paste")
GENERATORS = ("cyclegan", "enhanced_cyclegan")
STORED = "stored"
NAMES = (*CHEAP, *GENERATORS, STORED)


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
    """What a recogniser's `describe` made of each kind of training image."""

    good: Tensor
    defective: Tensor
    added_good: Tensor
    added_defective: Tensor

    def stacked(self) -> Tensor:
        return torch.cat([self.good, self.added_good, self.defective, self.added_defective])

    def rows_and_labels(self, balanced: bool, real_share: float) -> tuple[Rows, Labels]:
        """Rows of `stacked`. Balancing repeats defects until they are as many as good images."""
        sizes = [
            len(self.good) + len(self.added_good),
            len(self.defective),
            len(self.added_defective),
        ]
        good, real, added = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:2])
        if balanced and len(real):
            total = max(len(good), len(real) + len(added))
            real = np.resize(real, max(len(real), round(total * (real_share if len(added) else 1))))
            added = np.resize(added, max(len(added), total - len(real)) if len(added) else 0)
        labels = np.repeat([GOOD, DEFECTIVE], [len(good), len(real) + len(added)])
        return np.concatenate([good, real, added]), labels
