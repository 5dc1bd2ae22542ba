"""What a model is to learn, and the settings that say how."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from defectfarm.data.datasets import Rows
from defectfarm.evaluation.metrics import Labels
from defectfarm.models.devices import Precision
from defectfarm.settings import Settings


class Style(Settings):
    """What holds for every network that a job trains."""

    turns: bool = True
    """Whether augmentation flips and turns images. Turn off if direction tells classes apart."""
    precision: Precision = "auto"
    """`auto` trains in bfloat16 on hardware that has it."""
    cuda_graphs: bool = False
    """Replays the step of a CycleGAN or of a `stack` as a CUDA graph. See `make gpu-check`."""


class Training(Style):
    epochs: int | None = Field(None, ge=1)
    """Passes over the labelled images, in each round when simulating. Unset, the model decides."""
    batch_size: int | None = Field(None, ge=2)
    """Images a step, over all workers. Unset, 32 or 16 a worker, whichever is more."""
    learning_rate: float | None = Field(None, gt=0)
    """Unset, the model decides."""
    weight_decay: float | None = Field(None, ge=0)
    """Unset, the model decides."""
    augment: bool = True
    """Whether `compact` augments its images. In `compare`, the augmentation decides."""
    class_weights: bool = True
    """Whether rare classes count for more in the loss."""
    use_pool: bool = True
    """Whether `compact` also learns from the train split's images that have no label."""
    svm_c: float = Field(100, gt=0)
    """The SVM's penalty for errors."""


@dataclass(frozen=True)
class Lesson:
    """One call of `fit`."""

    pixels: Tensor
    """Every crop of the data set, on the worker's device. Only `rows` are read."""
    rows: Rows
    labels: Labels
    """One for each of `rows`."""
    training: Training = Training()
    seed: int = 0
    round: int | None = None
    """Which round of active learning this is. None when the model is trained once."""
    on_progress: Callable[[int, int], None] = lambda done, total: None
    """Called with the steps so far, at points from which `training_state` can resume."""
    unlabelled: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    """More rows that may be read."""

    def class_weights(self, classes: int) -> Tensor:
        """Inverse frequency, and zero for a class without labels."""
        counts = torch.bincount(torch.from_numpy(self.labels), minlength=classes).float()
        weights = counts.sum() / counts.count_nonzero() / counts
        return (weights if self.training.class_weights else torch.ones(classes)).where(
            counts > 0, 0
        )
