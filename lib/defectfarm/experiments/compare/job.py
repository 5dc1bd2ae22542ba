"""Checks a comparison, runs its units and summarises them."""

from dataclasses import replace

from defectfarm.data.store import lineage
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.store.folds import good_and_defective
from defectfarm.errors import UserError
from defectfarm.evaluation.bounds import images_needed
from defectfarm.evaluation.detection import false_alarm_share
from defectfarm.evaluation.verdicts import Baseline, percent
from defectfarm.experiments.compare.augmentations import STORED, is_cheap, parts
from defectfarm.experiments.compare.plan import (
    ComparisonPlan,
    DetectorUnit,
    FinalUnit,
    GeneratorUnit,
)
from defectfarm.experiments.compare.units import Detection, train_generator
from defectfarm.experiments.compare.verdict import ComparisonResults, scores_by_seed
from defectfarm.experiments.job import Outcome, Unit
from defectfarm.experiments.rare import Draw
from defectfarm.models.anomaly.base import AnomalyDetector
from defectfarm.models.registry import model_class
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports.page import Report
from defectfarm.training.context import TrainContext
from defectfarm.workspace.runs import Run


class CompareJob(ComparisonPlan):
    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        uses_stored = any(STORED in parts(a) for a in self.augmentations)
        if uses_stored != bool(self.synthetic):
            raise UserError("Name data sets in `synthetic` and the augmentation `stored` together.")
        if self.paper_protocol and not self.variants(*self.augmentations):
            raise UserError("paper_protocol tests on a generator's images, so add a CycleGAN.")
        for repeat in self.repeats():
            self._check_draw(self.draw(dataset, repeat))
        for variant in self.variants(*self.augmentations):
            self.generator_settings(variant).check_weights()
        for name, kind in zip(self.recognisers, map(model_class, self.model_names()), strict=True):
            preprocessing, _ = self.detector_input(dataset, name)
            kind.check(name, preprocessing.size)
            for synthetic in self.synthetic:
                lineage.check_fits(dataset.sibling(synthetic), preprocessing)

    def _is_one_method(self) -> bool:
        return len(self.recognisers) * len(self.augmentations) == 1

    def check_one_method(self) -> None:
        if not self._is_one_method():
            raise UserError("A sweep of comparisons takes one detector and one augmentation.")

    def _check_draw(self, draw: Draw) -> None:
        draw.check()
        kinds = [k for k in map(model_class, self.model_names()) if issubclass(k, AnomalyDetector)]
        needs_defects = any(kind.needs_defects for kind in kinds) or self.augmentations != ["none"]
        if needs_defects and not len(draw.defective):
            raise UserError(
                "With no real defect to learn from, use recognisers=[default] augmentations=[none]."
            )
        held_out = len(good_and_defective(draw.dataset, "validation", self.rare.good)[0])
        needed = images_needed(self.false_alarm_rate)
        if any(kind.takes_threshold for kind in kinds) and held_out < needed:
            raise UserError(
                f"A false-alarm rate of {self.false_alarm_rate:g} takes {needed} held-out good "
                f"images, and {draw.dataset.title} has {held_out} for validation. "
                "Raise false_alarm_rate."
            )
        if self.synthetic and not self.stored_sets(draw):
            raise UserError(
                f"The generators of {', '.join(self.synthetic)} saw labels that seed {draw.seed} "
                "does not hold. Run `synthesize` with this job's seeds, real_defects and "
                "good_images."
            )

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        if isinstance(unit, GeneratorUnit):
            return train_generator(self, unit, dataset, context)
        if isinstance(unit, FinalUnit):
            recogniser, augmentation = self._results(run, dataset).winner(bool(self.folds))
            fold = self.repeats()[0].fold  # whose generators it uses, if any
            best = DetectorUnit(
                unit.seed, fold=fold, recogniser=recogniser, augmentation=augmentation
            )
            return Detection(self, best, dataset, context, run, self.final_draw(dataset)).final()
        assert isinstance(unit, DetectorUnit)
        return Detection(self, unit, dataset, context, run, self.draw(dataset, unit)).outcome()

    def _results(self, run: Run, dataset: Dataset) -> ComparisonResults:
        margins = self.gather(run, dataset, "margins")
        test = margins[margins.split == "test"]
        return ComparisonResults(
            dataset=dataset,
            margins=test,
            results=scores_by_seed(test),
            validation=scores_by_seed(margins[margins.split == "validation"]),
            paper=scores_by_seed(margins[margins.split == "paper"]),
            measure=self.measure,
            cheap=[name for name in self.augmentations if is_cheap(name)],
            real_defects=len(self.draw(dataset, self.repeats()[0]).defective),
            added=self.gather(run, dataset, "added"),
        )

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        from defectfarm.reports import detection  # workers need no plotting

        results = self._results(run, dataset)
        test = results.margins
        (run.folder / "results.parquet").write_table(results.results)
        if self.paper_protocol:
            (run.folder / "paper-protocol.parquet").write_table(results.paper)
        verdict = [*results.verdict(), *self._unproven_rate(run), *self._final_model(run)]
        if len(test):
            verdict += self.baseline(dataset, test.row.unique()).sentences("test")
        sections = []
        if len(results.results):
            sections += [
                detection.scores_section(results.results, results.paper, self.folds),
                detection.roc_section(test),
                detection.line_section(results.results, self.defect_rate),
            ]
        pictures = (self.gather(run, dataset, name) for name in ("where", "pca", "samples"))
        sections += detection.picture_sections(*pictures)
        return Report(f"Rare defects in {dataset.title}", verdict, sections, results.metrics())

    def baseline(self, dataset: Dataset, rows: Rows) -> Baseline:
        labels = dataset.table.label.iloc[rows]
        good_or_not = Baseline.of(labels.where(labels == self.rare.good, "defective"), [])
        return replace(good_or_not, untested=super().baseline(dataset, rows).untested)

    def _final_model(self, run: Run) -> list[str]:
        if not run.is_finished(name := FinalUnit(self.seed).name):
            return []
        details, card = run.unit(name).details, TrainedModel.card_in(run.unit_folder(name))
        chosen = ", the best on the folds" if self.folds and not self._is_one_method() else ""
        taught = (
            f"A promotion takes {name}: {details['method']}{chosen}, trained again on all "
            f"{details['real_defects']:,} defects."
        )
        if not (test := card.scores.get("test")):
            return [taught]
        return [
            f"{taught} It caught {percent(test['recall'])} of the test split's defects with "
            f"{percent(false_alarm_share(test))} false alarms."
        ]

    def _unproven_rate(self, run: Run) -> list[str]:
        shown = max(unit.details.get("false_alarm_rate") or 0 for unit in run.finished_units())
        if shown <= self.false_alarm_rate:
            return []
        return [
            f"A false-alarm rate of {100 * self.false_alarm_rate:g}% is not promised: the held-out "
            f"good images come from too few wafers or frames. None of them is flagged, which shows "
            f"at most {shown:.1%} with 90% confidence."
        ]
