"""`compare`: recognisers × augmentations × seeds, judged on real test images."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Literal, get_args

import pandas as pd
from pydantic import AfterValidator, Field, PositiveInt

from defectfarm.data import lineage
from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.folds import rare_defect_fold
from defectfarm.data.rarity import good_and_defective
from defectfarm.errors import UserError
from defectfarm.evaluation.baseline import Baseline
from defectfarm.evaluation.bounds import images_needed
from defectfarm.evaluation.detection import Measure, detection_scores
from defectfarm.experiments.augmentations import (
    GENERATORS,
    STORED,
    checked_augmentation,
    is_cheap,
    parts,
)
from defectfarm.experiments.job import Outcome, Unit
from defectfarm.experiments.rare import RareDefectJob
from defectfarm.models.lesson import Training
from defectfarm.models.pretrained import weights_file
from defectfarm.models.recognisers import RECOGNISERS
from defectfarm.models.worker import Worker
from defectfarm.reports.page import Report
from defectfarm.settings import AS_LIST, Names, one_of
from defectfarm.synthesis.settings import Generator
from defectfarm.workspace.runs import Run

RecogniserName = Annotated[str, one_of(RECOGNISERS, "recogniser")]
Augmentation = Annotated[str, AfterValidator(checked_augmentation)]


@dataclass(frozen=True, kw_only=True)
class GeneratorUnit(Unit):
    variant: str
    label: int


@dataclass(frozen=True, kw_only=True)
class RecogniserUnit(Unit):
    recogniser: str
    augmentation: str
    paper_protocol: bool = False
    stage: int = 1


class CompareJob(Training, RareDefectJob):
    free_on_resume = RareDefectJob.free_on_resume | {"workers"}
    objective_names = (*get_args(Measure), "precision", "recall", "f1", "accuracy")

    kind: Literal["compare"] = "compare"
    seeds: int = Field(5, ge=1, le=10_000)
    """How many times everything is repeated. One seed gives no verdict."""
    recognisers: Annotated[list[RecogniserName], AS_LIST] = Field(["default"], min_length=1)
    """`default`, `compact`, `autoencoder_mlp`, `vgg16`, `autoencoder_kmeans`, `vgg16_kmeans`."""
    augmentations: Annotated[list[Augmentation], AS_LIST] = Field(["none"], min_length=1)
    """`none`, `class_weights`, `oversampling`, `classic`, `paste`, `cyclegan`,
    `enhanced_cyclegan` or `stored`. Join several with `+`."""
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
    measure: Measure = "auroc"
    """Decides the verdict: `auroc`, or `recall_at_5pct_false_alarms` or its `1pct` twin."""
    paper_protocol: bool = False
    """Also scores as the paper does, on a test set whose defects are nearly all synthetic."""

    def view(self, dataset: Dataset, unit: Unit) -> Dataset:
        """The data set as a unit sees it."""
        if self.folds is None or unit.fold is None:
            return dataset
        return rare_defect_fold(dataset, self.good, unit.fold, self.folds, unit.seed)

    def generator_settings(self, variant: str) -> Generator:
        return self.generator.plain() if variant == "cyclegan" else self.generator

    def variants(self, *names: str) -> list[str]:
        """The generators that these augmentations need."""
        used = {part for name in names for part in parts(name)}
        return [variant for variant in GENERATORS if variant in used]

    def generator_units(self, dataset: Dataset, draw: Unit, variant: str) -> list[GeneratorUnit]:
        return [
            GeneratorUnit(
                draw.seed, f"{variant}-class{label}", draw.fold, variant=variant, label=label
            )
            for label in self.by_class(self.view(dataset, draw), draw.seed)
        ]

    def stored_sets(self, view: Dataset, seed: int) -> list[Dataset]:
        held = self.draw(view, seed).rows
        sets = [view.sibling(name) for name in self.synthetic]
        return [synthetic for synthetic in sets if not lineage.unheld(synthetic, view, held)]

    def _draws(self) -> list[Unit]:
        folds = range(self.folds) if self.folds else [None]
        return [Unit(seed, fold=fold) for seed in self.seed_numbers for fold in folds]

    def units(self, dataset: Dataset) -> list[Unit]:
        units: list[Unit] = []
        for draw in self._draws():
            has_generators = draw.seed - self.seed < (self.generator_seeds or self.seeds)
            for variant in self.variants(*self.augmentations) * has_generators:
                units += self.generator_units(dataset, draw, variant)
            for name, augmentation in product(self.recognisers, self.augmentations):
                if self.variants(augmentation) and not has_generators:
                    continue
                arm = f"{name}-{augmentation.replace('+', '-')}"
                unit = RecogniserUnit(
                    draw.seed, arm, draw.fold, recogniser=name, augmentation=augmentation
                )
                units.append(unit)
                if self.paper_protocol and has_generators:
                    units.append(replace(unit, arm=f"{arm}-paper", paper_protocol=True))
        return units

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        uses_stored = any(STORED in parts(a) for a in self.augmentations)
        if uses_stored != bool(self.synthetic):
            raise UserError("Name data sets in `synthetic` and the augmentation `stored` together.")
        if self.paper_protocol and not self.variants(*self.augmentations):
            raise UserError("paper_protocol tests on a generator's images, so add a CycleGAN.")
        for draw in self._draws():
            self._check_view(self.view(dataset, draw), draw.seed)
        for variant in self.variants(*self.augmentations):
            self.check_generator(dataset, self.generator_settings(variant))
        for name in self.recognisers:
            kind = RECOGNISERS[name]
            preprocessing = self.preprocessing(dataset, kind.usual_size)
            kind.check_size(name, preprocessing.size)
            for synthetic in self.synthetic:
                lineage.check_fits(dataset.sibling(synthetic), preprocessing)
            if kind.backbone_type:
                weights_file(kind.backbone_type.weights)

    def check_one_method(self) -> None:
        if len(self.recognisers) * len(self.augmentations) > 1:
            raise UserError("A sweep of comparisons takes one recogniser and one augmentation.")

    def stand_in(self, unit: Unit) -> Unit:
        if isinstance(unit, RecogniserUnit) and (
            unit.paper_protocol or self.variants(unit.augmentation)
        ):
            return replace(
                unit, arm=f"{unit.recogniser}-paste", augmentation="paste", paper_protocol=False
            )
        return unit

    def _check_view(self, view: Dataset, seed: int) -> None:
        self.check_draw(view)
        kinds = [RECOGNISERS[name] for name in self.recognisers]
        needs_defects = any(kind.needs_defects for kind in kinds) or self.augmentations != ["none"]
        if needs_defects and not len(self.draw(view, seed).defective):
            raise UserError(
                "With no real defect to learn from, use recognisers=[default] augmentations=[none]."
            )
        held_out = len(good_and_defective(view, "validation", self.good)[0])
        needed = images_needed(self.false_alarm_rate)
        if any(kind.takes_threshold for kind in kinds) and held_out < needed:
            raise UserError(
                f"A false-alarm rate of {self.false_alarm_rate:g} takes {needed} held-out good "
                f"images, and {view.title} has {held_out} for validation. Raise false_alarm_rate."
            )
        if self.synthetic and not self.stored_sets(view, seed):
            raise UserError(
                f"The generators of {', '.join(self.synthetic)} saw labels that seed {seed} does "
                "not hold. Run `synthesize` with this job's seeds, real_defects and good_images."
            )

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker, run: Run) -> Outcome:
        from defectfarm.experiments import (
            generation,
            recognition,
        )  # they need this module's classes

        if isinstance(unit, GeneratorUnit):
            return generation.train_generator(self, unit, self.view(dataset, unit), worker)
        assert isinstance(unit, RecogniserUnit)
        return recognition.Recognition(self, unit, dataset, worker, run).outcome()

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        from defectfarm.reports.detection import Comparison  # workers need no plotting

        margins = self.gather(run, dataset, "margins")
        test = margins[margins.split == "test"]
        results = _results(test)
        (run.folder / "results.parquet").write_table(results)
        paper = _results(margins[margins.split == "paper"])
        if self.paper_protocol:
            (run.folder / "paper-protocol.parquet").write_table(paper)
        extras = {
            name: self.gather(run, dataset, name) for name in ("pca", "where", "samples", "added")
        }
        comparison = Comparison(
            dataset=dataset,
            margins=test,
            results=results,
            validation=_results(margins[margins.split == "validation"]),
            paper=paper,
            measure=self.measure,
            cheap=[name for name in self.augmentations if is_cheap(name)],
            real_defects=len(self.draw(self.view(dataset, self._draws()[0]), self.seed).defective),
            folds=self.folds,
            **extras,
        )
        report = comparison.report(self.defect_rate)
        report.verdict.extend(self._unproven_rate(run))
        if len(test):
            report.verdict.extend(self.baseline(dataset, test.row.unique()).sentences("test"))
        return report

    def baseline(self, dataset: Dataset, rows: Rows) -> Baseline:
        labels = dataset.table.label.iloc[rows]
        good_or_not = Baseline.of(labels.where(labels == self.good, "defective"), [])
        return replace(good_or_not, untested=super().baseline(dataset, rows).untested)

    def _unproven_rate(self, run: Run) -> list[str]:
        shown = max(unit.details.get("false_alarm_rate") or 0 for unit in run.finished_units())
        if shown <= self.false_alarm_rate:
            return []
        return [
            f"A false-alarm rate of {100 * self.false_alarm_rate:g}% is not promised: the held-out "
            f"good images come from too few wafers or frames. None of them is flagged, which shows "
            f"at most {shown:.1%} with 90% confidence."
        ]


def _results(margins: pd.DataFrame) -> pd.DataFrame:
    """One row for each method and seed, with its folds pooled. It takes both classes to score."""
    keys = ["recogniser", "augmentation", "seed"]
    rows = [
        dict(zip(keys, key, strict=True))
        | detection_scores(rows.margin.to_numpy(), rows.defective.to_numpy())
        for key, rows in margins.groupby(keys, sort=False)
        if rows.defective.nunique() == 2
    ]
    return pd.DataFrame(rows, columns=None if rows else [*keys, "auroc"])
