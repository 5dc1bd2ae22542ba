"""`crop: auto`. It starts from what the frames suggest, and the labels may overrule that."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch

from defectfarm.data.store.cropping import CropChoice, rival_crops
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.evaluation.metrics import Labels
from defectfarm.experiments.job import Job
from defectfarm.models.backbones import Pooled, PooledDinoV2, RandomFilters
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers.auto import Auto
from defectfarm.models.classifiers.model_selection import Rival, TrialOutcome, compare
from defectfarm.models.classifiers.transfer import FrozenConfig, frozen
from defectfarm.models.pretrained import DINOV2, why_missing
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.devices import channels_last
from defectfarm.training.inputs import FitInputs, Shape

_FEWEST_LABELS, _MOST_LABELS = 20, 360
_CLEAR = 2
"""Standard errors."""
_WORTH_THE_SPEED = 0.01
"""The accuracy that a narrower crop may lose, since it is quicker."""


@dataclass(frozen=True)
class CropTrial:
    """Each crop is judged by a kernel head on frozen features, which learns in no time."""

    job: Job
    model: type[Classifier]
    dataset: Dataset

    def first(self) -> CropChoice:
        has_backbone = self.job.crop != "auto" or self._backbone() is not RandomFilters
        return self.job.first_crop(
            self.dataset, (self.model if has_backbone else Classifier).usual_size
        )

    def choose(
        self, rows: Rows, labels: Labels, unlabelled: Rows, context: TrainContext
    ) -> CropChoice:
        choice = self.first()
        if self.job.crop != "auto" or len(rows) < _FEWEST_LABELS or len(set(labels)) < 2:
            return choice
        taken, pool = self._sample(rows, unlabelled)
        sample = np.concatenate([rows[taken], pool])
        labelled, others = np.split(np.arange(len(sample)), [len(taken)])
        rival = cache(lambda crop: self._rival(crop, sample, int(labels.max()) + 1, context))

        def trial(crop: int | str, other: int) -> TrialOutcome:
            pair = rival(crop), rival(other)
            inputs = FitInputs(pair[0][1], labelled, labels[taken], unlabelled=others)
            return compare(lambda _: pair, inputs, context.alone(), _MOST_LABELS)

        tried, findings = {choice.crop}, list[str]()
        while untried := [side for side in self._rivals(choice.crop) if side not in tried]:
            tried.add(other := untried[0])
            found = trial(choice.crop, other)
            findings.append(
                f"{crop_name(other)} scored {found.second:.0%} against {found.first:.0%} "
                f"for {crop_name(choice.crop)}"
            )
            is_narrower = isinstance(choice.crop, int) and other < choice.crop
            least_lead = found.second - found.first - _CLEAR * found.standard_error
            if least_lead > -_WORTH_THE_SPEED * is_narrower:
                choice = CropChoice(other, "")
            elif found.second > found.first:
                findings[-1] += ", which is no clear lead"
        if not findings:
            return choice
        trials = f"In a trial on {len(taken)} labels, {', and '.join(findings)}."
        return CropChoice(choice.crop, f"{choice.because} {trials}".strip())

    def _rivals(self, crop: int | str) -> list[int]:
        return rival_crops(self.dataset.table, self.dataset.record.border, crop)

    def _backbone(self) -> type[Pooled]:
        if issubclass(self.model, Auto) and not why_missing(DINOV2):
            return PooledDinoV2
        own = getattr(self.model, "backbone_type", RandomFilters)
        return own if issubclass(own, Pooled) else RandomFilters

    def _sample(self, rows: Rows, unlabelled: Rows) -> tuple[Rows, Rows]:
        """Places among the labelled rows, and some of the pool if it outnumbers them."""
        random = np.random.default_rng(0)
        order = random.permutation(len(rows))
        # Blocks take turns, since shared surroundings would flatter a wide crop.
        blocks = self.dataset.table.block.to_numpy()[rows[order]]
        turns = pd.Series(blocks).groupby(blocks).cumcount().to_numpy()
        taken = order[np.argsort(turns, kind="stable")][:_MOST_LABELS]
        pool = random.permutation(unlabelled)[: (len(taken) + 1) * (len(unlabelled) > len(rows))]
        return taken, pool

    def _rival(self, crop: int | str, rows: Rows, classes: int, context: TrainContext) -> Rival:
        dataset = self.dataset
        cut = self.job.with_crop(crop).preprocessing_for(dataset, self.model)
        pixels = torch.from_numpy(dataset.pixels_of(cut, rows))
        crops = ArrayCrops(pixels, context.device, lambda own: dataset.crop_names(cut, rows[own]))
        crops.features_folder = dataset.features_folder
        config = FrozenConfig.picked_from(self.job.model_values())
        probe = frozen(self._backbone())(Shape.of(cut, [""] * classes), config)
        return channels_last(probe, context.device), crops


def crop_name(crop: int | str) -> str:
    return f"{crop} px" if isinstance(crop, int) else "the whole frame"


def crop_sentence(crop: int | str, because: str, share: str = "") -> str:
    """Empty for a crop that the user set."""
    return because and f"The crop is {crop_name(crop)}{share}. {because}"
