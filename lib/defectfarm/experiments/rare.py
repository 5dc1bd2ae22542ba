"""What `synthesize` and `compare` share: a draw of few real defects, and what learns from it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from defectfarm.data import images
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.store.folds import good_and_defective
from defectfarm.data.visibility import visible
from defectfarm.errors import UserError, suggestion
from defectfarm.settings import INLINE, Settings
from defectfarm.synthesis.cyclegan import training
from defectfarm.synthesis.cyclegan.config import CycleGanConfig, StepConfig
from defectfarm.synthesis.cyclegan.model import CycleGan
from defectfarm.synthesis.cyclegan.region import Region, likest_first
from defectfarm.synthesis.transplant.grafts import ANY_DEFECT, SAME_CLASS, Stretch
from defectfarm.synthesis.transplant.restorer import RESTORER_STEPS, Restorer, trained_restorer
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.inputs import Shape

GENERATOR = "generator.safetensors"
_BYTES_HELD = 2**28
_FEWEST_HELD = 100

RestorerSteps = Annotated[
    int, Field(ge=1, description="How long `transplant` learns to find defects.")
]


class RareDefectConfig(Settings):
    good: str = "good"
    """The class of good images. Every other class is a defect."""
    real_defects: int | None = Field(None, ge=0)
    """How many to draw from the train split, anew for each seed. Unset, all."""
    good_images: int = Field(4000, ge=2)
    """The most good images to draw from the train split."""
    synthetic_images: int = Field(400, ge=1, le=100_000)
    """How many defects to make."""
    restorer_steps: RestorerSteps = RESTORER_STEPS
    generator: CycleGanConfig = CycleGanConfig()
    """The CycleGAN."""
    step: Annotated[StepConfig, INLINE]


@dataclass(frozen=True)
class Draw:
    """The real images that one seed may learn from, all from the train split.

    It is the same in every job with these settings, so one job's generator suits another's seed.
    """

    config: RareDefectConfig
    dataset: Dataset
    seed: int
    classes: list[str] | None = None
    """Those that get a generator. Unset, all."""

    @cached_property
    def _shuffled(self) -> list[Rows]:
        rng = np.random.default_rng(self.seed)
        return [*map(rng.permutation, good_and_defective(self.dataset, "train", self.config.good))]

    @property
    def good(self) -> Rows:
        return self._shuffled[0][: self.config.good_images]

    @property
    def defective(self) -> Rows:
        return self._shuffled[1][: self.config.real_defects]

    @cached_property
    def by_class(self) -> dict[int, Rows]:
        """The drawn defects of each class that gets a generator."""
        labels, names = self.dataset.labels[self.defective], self.dataset.record.classes
        return {
            label: self.defective[labels == label]
            for label in sorted(set(labels.tolist()))
            if names[label] in (self.classes or names)
        }

    def images_to_make(self, label: int) -> int:
        classes = list(self.by_class)
        return len(range(classes.index(label), self.config.synthetic_images, len(classes))) or 1

    @property
    def stretch(self) -> Stretch:
        """For transplants that keep their class's name."""
        defect_classes = set(self.dataset.record.classes) - {self.config.good}
        return SAME_CLASS if len(defect_classes) > 1 else ANY_DEFECT

    def train_restorer(self, good: Tensor, cut: Preprocessing, context: TrainContext) -> Restorer:
        steps = self.config.restorer_steps
        return trained_restorer(good, Shape.of(cut, []), cut.is_centred, steps, self.seed, context)

    def train_generator(
        self, settings: CycleGanConfig, label: int, cut: Preprocessing, context: TrainContext
    ) -> tuple[CycleGan, training.Log, Rows]:
        """Also returns the good rows that it started from."""
        cut, step = cut.model_copy(update={"size": settings.size}), self.config.step
        pixels, region, sources = (
            self.dataset.pixels(cut),
            Region.of(settings, cut.is_centred),
            self.good,
        )
        real = torch.from_numpy(pixels[self.by_class[label]])
        if settings.likest:
            order = likest_first(torch.from_numpy(pixels[sources]), real, region, step.turns)
            sources = sources[np.isin(np.arange(len(sources)), order[: settings.likest].numpy())]
        gan = CycleGan(settings, region, Shape.of(cut, []), self.seed, context, step)
        good = torch.from_numpy(pixels[sources]).to(context.device)
        return gan, training.train(gan, good, real.to(context.device), self.seed), sources

    def check(self) -> None:
        dataset, config, (good, defective) = self.dataset, self.config, self._shuffled
        check_has_good_class(dataset, config.good)
        if len(good) < 2:
            raise UserError(f"{dataset.title} has {len(good)} good images to train on.")
        if len(defective) < (config.real_defects or 0):
            raise UserError(
                f"real_defects is {config.real_defects}, and {dataset.title} has {len(defective)} "
                "to train on. Lower it, or set real_defects=null for all."
            )


def check_has_good_class(dataset: Dataset, good: str) -> None:
    if good not in dataset.record.classes:
        raise UserError(
            f"{dataset.title} has no class {good!r}. Name its good class with good=NAME. "
            f"{suggestion(good, dataset.record.classes)}"
        )


def few_enough(rows: Rows, crops: Crops) -> Rows:
    """The first of `rows`, as many as it is reasonable to hold at once."""
    return rows[: max(_FEWEST_HELD, _BYTES_HELD // math.prod(crops.crop_shape))]


def sample_strips(rows: dict[str, Tensor], cut: Preprocessing) -> pd.DataFrame:
    """For the report: each caption's first few crops side by side, with a line for each view."""
    rows = {caption: crops for caption, crops in rows.items() if len(crops)}

    def strip(crops: Tensor) -> bytes:
        views = cut.by_view(crops[: training.SAMPLES].cpu().numpy())
        # Stretched together, so that they can be compared, and parted by white gaps.
        gap = max(2, crops.shape[1] // 16)
        lines = [
            np.pad(visible(view), [(0, 0), (0, gap), (0, gap), (0, 0)], constant_values=255)
            for view in views
        ]
        return images.encode(np.concatenate([np.concatenate(line, 1) for line in lines]))

    files = [*map(strip, rows.values())]
    return pd.DataFrame({"caption": list(rows), "file": files})
