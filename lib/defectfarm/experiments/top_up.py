"""Tops up the classes that have few labels with synthetic defects, for `train`."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset, shuffled
from defectfarm.experiments.rare import (
    Draw,
    RareDefectConfig,
    RestorerSteps,
    check_has_good_class,
    few_enough,
)
from defectfarm.settings import Settings
from defectfarm.synthesis.baselines import classic
from defectfarm.synthesis.transplant.grafts import transplant
from defectfarm.synthesis.transplant.restorer import RESTORER_STEPS
from defectfarm.training.context import TrainContext
from defectfarm.training.devices import random_stream

_USUAL_GOOD = RareDefectConfig.model_fields["good"].default
_SPARE = 2
"""Transplants are made this many times over, since some fail the checks."""


class TopUpConfig(Settings):
    top_up: int | None = Field(None, ge=2, le=10_000)
    """[Tops up](synthesis.md#topping-up-a-rare-class) each class to this many images."""
    transplant_share: float = Field(0.5, ge=0, le=1)
    """The most of those that are transplants. The rest are flipped, zoomed and relit copies."""
    restorer_steps: RestorerSteps = RESTORER_STEPS
    good: str = _USUAL_GOOD
    """The class that defects are transplanted onto, if the data set has it."""

    def check(self, dataset: Dataset) -> None:
        if self.good != _USUAL_GOOD:
            check_has_good_class(dataset, self.good)

    def shortfalls(self, dataset: Dataset) -> dict[int, int]:
        """How many images each class of the train split lacks."""
        counts, wanted = np.bincount(dataset.labels[dataset.labelled("train")]), self.top_up or 0
        return {label: wanted - n for label, n in enumerate(counts.tolist()) if 0 < n < wanted}


def topped_up(
    config: TopUpConfig, draw: Draw, cut: Preprocessing, context: TrainContext
) -> dict[int, Tensor]:
    """Each rare class's further crops.

    With no good images, a defect is lifted off its own image and set onto one of its class.
    """
    dataset, turns, stream = draw.dataset, draw.config.step.turns, random_stream(draw.seed, 2)
    crops, rows = context.crops(dataset, cut), dataset.labelled("train")
    has_good = len(draw.good) > 1
    usual = crops[few_enough(draw.good if has_good else shuffled(rows, draw.seed), crops)]
    restorer, added = None, {}
    for label, count in config.shortfalls(dataset).items():
        real = crops[rows[dataset.labels[rows] == label]]
        made, wanted = real[:0], int(config.transplant_share * count)
        if wanted and label in draw.by_class:
            restorer = restorer or draw.train_restorer(usual, cut, context)
            hosts = usual if has_good else restorer.restored(real)
            tried = transplant(restorer, hosts, real, _SPARE * wanted, stream, draw.stretch, turns)
            made = tried.kept[:wanted]
        copies = classic(real, count, stream, turns, len(cut.views))
        added[label] = torch.cat([made, copies])[:count]
    return added
