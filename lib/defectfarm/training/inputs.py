"""What a model is given: the shape of its crops, and the rows and labels to learn from."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from defectfarm.data.preprocessing import MAIN_VIEW, REFERENCE_VIEWS, Preprocessing
from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.metrics import Labels
from defectfarm.training.crops import Crops


@dataclass(frozen=True)
class Shape:
    channels: int
    """Over all views, whose channels follow each other."""
    size: int
    classes: int
    views: tuple[str, ...] = (MAIN_VIEW,)

    @classmethod
    def of(cls, preprocessing: Preprocessing, classes: list[str]) -> "Shape":
        return cls(preprocessing.planes, preprocessing.size, len(classes), preprocessing.views)

    @property
    def view_channels(self) -> int:
        return self.channels // len(self.views)

    @property
    def reference(self) -> int | None:
        """Which view shows the first one's place without its defect, if any does."""
        found = (n for n, view in enumerate(self.views) if view in REFERENCE_VIEWS)
        return next(found, None) if self.views[0] == MAIN_VIEW else None


@dataclass(frozen=True)
class FitInputs:
    """The arguments of one call of `fit`."""

    crops: Crops
    """Every crop of the data set. Only `rows` and `unlabelled` may be read."""
    rows: Rows
    labels: Labels
    """One for each of `rows`."""
    seed: int = 0
    round: int | None = None
    """Which round of active learning this is. None when the model is trained once."""
    on_progress: Callable[[int, int], None] = lambda done, total: None
    """Called with the steps so far, at points from which `training_state` can resume."""
    unlabelled: Rows = field(default_factory=lambda: np.empty(0, np.int64))

    def class_weights(self, classes: int, balanced: bool) -> Tensor:
        """Inverse frequency if `balanced`, and always zero for a class without labels."""
        counts = torch.bincount(torch.from_numpy(self.labels), minlength=classes).float()
        weights = counts.sum() / counts.count_nonzero() / counts
        return (weights if balanced else torch.ones(classes)).where(counts > 0, 0)
