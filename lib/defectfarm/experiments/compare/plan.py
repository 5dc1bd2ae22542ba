"""The settings of a comparison, and the units of work that follow from them."""

import re
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store import lineage
from defectfarm.data.store.cropping import usual_frame
from defectfarm.data.store.datasets import Dataset
from defectfarm.data.store.folds import rare_defect_fold
from defectfarm.evaluation.detection import DetectionMeasure
from defectfarm.experiments.compare.augmentations import (
    GENERATORS,
    checked_augmentation,
    parts,
)
from defectfarm.experiments.job import Job, Unit
from defectfarm.experiments.rare import Draw, RareDefectConfig
from defectfarm.models.anomaly.base import AnomalyDetector
from defectfarm.models.registry import DETECTOR_PREFIX, model_class, names_a_model
from defectfarm.settings import AS_LIST, INLINE, Names
from defectfarm.synthesis.cyclegan.config import CycleGanConfig

DetectorName = Annotated[str, names_a_model(DETECTOR_PREFIX)]
Augmentation = Annotated[str, AfterValidator(checked_augmentation)]


@dataclass(frozen=True, kw_only=True)
class GeneratorUnit(Unit):
    variant: str
    label: int


@dataclass(frozen=True, kw_only=True)
class DetectorUnit(Unit):
    recogniser: str
    augmentation: str
    paper_protocol: bool = False
    stage: int = 1


@dataclass(frozen=True)
class FinalUnit(Unit):
    """Trains the best method again, on every real defect, for a promotion."""

    arm: str = "final"
    stage: int = 2


class ComparisonPlan(Job):
    """The keys of `compare`, and the units that they call for."""

    aliases = {"model": "recognisers"}
    fixed_model_keys = {"augment", "class_weights"}
    free_on_resume = Job.free_on_resume | {"workers"}
    objective_names = (*get_args(DetectionMeasure), "precision", "recall", "f1", "accuracy")

    kind: Literal["compare"] = "compare"
    seeds: int = Field(5, ge=1, le=10_000)
    """How many times everything is repeated. One seed gives no verdict."""
    rare: Annotated[RareDefectConfig, INLINE]
    recognisers: Annotated[list[DetectorName], AS_LIST] = Field(["default"], min_length=1)
    """[Anomaly detectors](rare-defects.md#anomaly-detectors), `timm/NAME` or
    `package.module:Class`. The key `model` means the same."""
    augmentations: Annotated[list[Augmentation], AS_LIST] = Field(["none"], min_length=1)
    """`none`, `class_weights`, `oversampling`, `classic`, `paste`, `scratches`, `transplant`,
    `cyclegan`, `enhanced_cyclegan` or `stored`. Join several with `+`."""
    synthetic: Names = []
    """Data sets from `synthesize`, for `stored`. Each seed uses those that its lineage allows."""
    generator_seeds: PositiveInt | None = None
    """Fewer seeds for augmentations that train a generator."""
    real_share: float = Field(0.5, ge=0, lt=1)
    """Beside added defects, real ones are repeated up to this share of all defects."""
    folds: int | None = Field(None, ge=2, le=100)
    """Cross-validates outside the test split, for data with too few defects to set any aside."""
    false_alarm_rate: float = Field(0.05, gt=0, lt=1)
    """The most good images to flag, with 90% confidence. Held-out ones set the threshold."""
    defect_rate: float = Field(16 / 8866, gt=0, lt=1)
    """The share of the line's parts that is defective. The default is the paper's."""
    measure: DetectionMeasure = "auroc"
    """Decides the verdict: `auroc`, or `recall_at_5pct_false_alarms` or its `1pct` twin."""
    paper_protocol: bool = False
    """Also scores as the paper does, on a test set whose defects are nearly all synthetic."""

    def model_names(self) -> list[str]:
        return [DETECTOR_PREFIX + name for name in self.recognisers]

    def draw(self, dataset: Dataset, unit: Unit) -> Draw:
        return Draw(self.rare, self._visible(dataset, unit), unit.seed)

    def final_draw(self, dataset: Dataset) -> Draw:
        if self.folds:
            dataset = rare_defect_fold(dataset, self.rare.good, None, self.folds, self.seed)
        return Draw(self.rare.model_copy(update={"real_defects": None}), dataset, self.seed)

    def _leaves_defects_unused(self, dataset: Dataset) -> bool:
        """With `real_defects=0`, the user has asked for a detector that knows none."""
        used = len(self.draw(dataset, self.repeats()[0]).defective)
        return 0 < used < len(self.final_draw(dataset).defective)

    def detector_input(
        self, dataset: Dataset, recogniser: str
    ) -> tuple[Preprocessing, dict[str, Any]]:
        """Its crops, and what it picks its settings from."""
        kind, settings = model_class(DETECTOR_PREFIX + recogniser), self.model_values()
        assert issubclass(kind, AnomalyDetector)
        cut = self.preprocessing(dataset)
        frame = (cut.crop, cut.crop) if cut.crop else usual_frame(dataset.table, cut.border)
        wanted, fitted = kind.for_frames(*frame, settings)
        size = max(lineage.at_most_as_made(wanted, dataset, self.synthetic), kind.usual_size)
        return self.preprocessing(dataset, size), settings | fitted

    def _visible(self, dataset: Dataset, unit: Unit) -> Dataset:
        """The data set as a unit sees it."""
        if self.folds is None or unit.fold is None:
            return dataset
        return rare_defect_fold(dataset, self.rare.good, unit.fold, self.folds, unit.seed)

    def generator_settings(self, variant: str) -> CycleGanConfig:
        return self.rare.generator.plain() if variant == "cyclegan" else self.rare.generator

    def variants(self, *names: str) -> list[str]:
        """The generators that these augmentations need."""
        used = {part for name in names for part in parts(name)}
        return [variant for variant in GENERATORS if variant in used]

    def generator_units(self, dataset: Dataset, repeat: Unit, variant: str) -> list[GeneratorUnit]:
        return [
            GeneratorUnit(
                repeat.seed, f"{variant}-class{label}", repeat.fold, variant=variant, label=label
            )
            for label in self.draw(dataset, repeat).by_class
        ]

    def stored_sets(self, draw: Draw) -> list[Dataset]:
        held = np.concatenate([draw.good, draw.defective])
        sets = [draw.dataset.sibling(name) for name in self.synthetic]
        return [
            synthetic for synthetic in sets if not lineage.unheld(synthetic, draw.dataset, held)
        ]

    def repeats(self) -> list[Unit]:
        folds = range(self.folds) if self.folds else [None]
        return [Unit(seed, fold=fold) for seed in self.seed_numbers for fold in folds]

    def units(self, dataset: Dataset) -> list[Unit]:
        units: list[Unit] = []
        for repeat in self.repeats():
            has_generators = repeat.seed - self.seed < (self.generator_seeds or self.seeds)
            for variant in self.variants(*self.augmentations) * has_generators:
                units += self.generator_units(dataset, repeat, variant)
            for name, augmentation in product(self.recognisers, self.augmentations):
                if self.variants(augmentation) and not has_generators:
                    continue
                arm = re.sub(r"[+:/]", "-", f"{name}-{augmentation}")
                unit = DetectorUnit(
                    repeat.seed, arm, repeat.fold, recogniser=name, augmentation=augmentation
                )
                units.append(unit)
                if self.paper_protocol and has_generators:
                    units.append(replace(unit, arm=f"{arm}-paper", paper_protocol=True))
        if self.promote_as and self._leaves_defects_unused(dataset):
            units.append(FinalUnit(self.seed))
        return units

    def stand_in(self, unit: Unit) -> Unit:
        if isinstance(unit, FinalUnit):
            return DetectorUnit(
                unit.seed,
                unit.arm,
                self.repeats()[0].fold,
                stage=1,
                recogniser=self.recognisers[0],
                augmentation="none",
            )
        if isinstance(unit, DetectorUnit) and (
            unit.paper_protocol or self.variants(unit.augmentation)
        ):
            return replace(
                unit, arm=f"{unit.recogniser}-paste", augmentation="paste", paper_protocol=False
            )
        return unit
