"""`train`: one classifier on all of the train split's labels."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store import lineage
from defectfarm.data.store.cropping import CropChoice
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import UserError
from defectfarm.evaluation import metrics
from defectfarm.evaluation.metrics import Labels, Measure
from defectfarm.evaluation.predictions import SplitPredictions
from defectfarm.evaluation.verdicts import percent
from defectfarm.experiments.crop_choice import CropTrial
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.experiments.rare import Draw, RareDefectConfig
from defectfarm.experiments.scoring import (
    by_split,
    check_has_two_classes,
    choice_sentences,
    chosen_preprocessing,
    held_out_rows,
    held_out_scores,
    promotion_sentences,
    reported_split,
)
from defectfarm.experiments.top_up import TopUpConfig, topped_up
from defectfarm.models.classifier import Classifier
from defectfarm.models.registry import ModelName, build, model_class
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports import classification
from defectfarm.reports.page import Report
from defectfarm.settings import INLINE, Names
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops, Crops, JoinedCrops
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.wording import counted
from defectfarm.workspace.runs import Run


class TrainJob(Job):
    data_parallel = True
    objective_names = metrics.SCORE_NAMES

    kind: Literal["train"] = "train"
    model: ModelName = "auto"
    """A [listed model](models.md), `timm/NAME` or `package.module:Class`."""
    measure: Measure = "macro_f1"
    """The validation score that picks the best seed."""
    synthetic: Names = []
    """Data sets from `synthesize` to add, if their generators saw only this train split."""
    rare: Annotated[TopUpConfig, INLINE]

    def taken_model_keys(self) -> set[str]:
        return super().taken_model_keys() | ({"turns"} if self.rare.top_up else set())

    def resolved(self) -> dict[str, Any]:
        step = RareDefectConfig.picked_from(self.model_values()).step
        return super().resolved() | ({"turns": step.turns} if self.rare.top_up else {})

    def model_names(self) -> list[str]:
        return [self.model]

    def preprocessing(self, dataset: Dataset, usual_size: int = 0) -> Preprocessing:
        if not self.synthetic:
            return self.preprocessing_for(dataset, model_class(self.model))
        job = self.with_crop(self._crop_of_generators(dataset))
        usual = job.preprocessing_for(dataset, model_class(self.model)).size
        size = lineage.at_most_as_made(usual, dataset, self.synthetic)
        return Job.preprocessing(job, dataset, size)

    def _crop_of_generators(self, dataset: Dataset) -> int | str:
        """Real crops must be cut as the synthetic ones were."""
        made = dataset.sibling(self.synthetic[0]).record.lineage
        return (made.preprocessing.crop or "frame") if made and self.crop == "auto" else self.crop

    def choose_crop(
        self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run
    ) -> CropChoice:
        if self.synthetic:
            return CropChoice(self._crop_of_generators(dataset), "")
        trial, rows = CropTrial(self, model_class(self.model), dataset), dataset.labelled("train")
        if self.crop != "auto":
            return trial.first()
        choose = partial(trial.choose, rows, dataset.labels[rows], dataset.unlabelled("train"))
        return CropChoice(*context.decided("crop", partial(choose, context)))

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        check_has_two_classes(dataset)
        model_class(self.model).check(self.model, self.preprocessing(dataset).size)
        for synthetic in map(dataset.sibling, self.synthetic):
            if unheld := lineage.unheld(synthetic, dataset, dataset.labelled("train")):
                raise UserError(
                    f"The generator of {synthetic.title} saw {unheld} labels that are not in the "
                    f"train split of {dataset.title}, so its images could leak them."
                )
            lineage.check_fits(synthetic, self.preprocessing(dataset))
        self.rare.check(dataset)
        workers = self.workers or 1
        if workers > 1 and not model_class(self.model).data_parallel:
            raise UserError(f"The model {self.model} cannot be shared out. Set workers=1.")
        if (batch_size := self.resolved().get("batch_size")) and batch_size < 2 * workers:
            raise UserError(f"batch_size is {batch_size}: too few for {workers} workers.")

    def prepare(
        self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run
    ) -> tuple[Classifier, FitInputs]:
        """The untrained model, and what it is to learn."""
        crops, rows, labels = self._training_set(dataset, unit.seed, context)
        shape = Shape.of(self.preprocessing(dataset), dataset.record.classes)
        unlabelled = dataset.unlabelled("train")
        inputs = FitInputs(crops, rows, labels, unit.seed, unlabelled=unlabelled)
        return build(self.model, shape, self.model_values(), unit.seed, context.device), inputs

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        crop = self.choose_crop(unit, dataset, context, run)
        job, classes = self.with_crop(crop.crop), dataset.record.classes
        model, inputs = job.prepare(unit, dataset, context, run)

        def validation_scores() -> dict[str, float]:
            held_out = dataset.labelled("validation")
            predictions = model.predict(inputs.crops, held_out).argmax(1)
            return metrics.scores(dataset.labels[held_out], predictions, len(classes))

        def on_progress(done: int, total: int) -> None:
            context.progress(f"step {done} of {total}", done / total)
            context.milestone(done / total, validation_scores)

        model.fit_with_checkpoints(replace(inputs, on_progress=on_progress), context)
        scored = held_out_rows(dataset)
        model.share_out(inputs.crops, scored, context)
        if context.rank > 0:
            return Outcome({})
        predictions = model.predict(inputs.crops, scored).argmax(1)
        card = ModelCard(
            model=self.model,
            preprocessing=job.preprocessing(dataset),
            classes=classes,
            scores={},
            cropped_because=crop.because,
        )
        return self.scored(TrainedModel.of(model, card), dataset, predictions)

    def scored(self, trained: TrainedModel, dataset: Dataset, predictions: Labels) -> Outcome:
        """`predictions` are for the held-out rows."""
        trained.card.scores = scores = held_out_scores(dataset, predictions)
        tables = {
            "metrics": pd.DataFrame([{"split": split, **row} for split, row in scores.items()]),
            "guesses": pd.DataFrame({"row": held_out_rows(dataset), "guess": predictions}),
        }
        validation = scores.get("validation", {})
        return Outcome(tables, trained, validation.get(self.measure), validation, trained.choice())

    def _training_set(
        self, dataset: Dataset, seed: int, context: TrainContext
    ) -> tuple[Crops, Rows, Labels]:
        """The data set's crops with any synthetic ones behind them, and what to learn from."""
        cut, rows = self.preprocessing(dataset), dataset.labelled("train")
        parts, added = [context.crops(dataset, cut)], list[int]()
        for stored in map(dataset.sibling, self.synthetic):
            parts.append(context.crops(stored, lineage.whole_frames(cut)))
            added += map(dataset.record.classes.index, stored.table.label)
        if self.rare.shortfalls(dataset):
            draw = Draw(RareDefectConfig.picked_from(self.model_values()), dataset, seed)
            for label, made in topped_up(self.rare, draw, cut, context).items():
                parts.append(ArrayCrops(made))
                added += [label] * len(made)
        if not added:
            return parts[0], rows, dataset.labels[rows]
        return (
            JoinedCrops(parts),
            np.concatenate([rows, len(parts[0]) + np.arange(len(added))]),
            np.concatenate([dataset.labels[rows], added]),
        )

    def method_name(self, arm: str) -> str:
        return self.model

    def main_method(self) -> str:
        """The one that is promoted."""
        return self.model

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        table = self.gather(run, dataset, "metrics")
        (run.folder / "metrics.parquet").write_table(
            table if table.arm.any() else table.drop(columns="arm")
        )
        title, labels = f"Training {self.model} on {dataset.title}", len(dataset.labelled("train"))
        if (split := reported_split(dataset)) is None:
            return Report(
                title,
                ["There is no score: no labelled image was held out.", *choice_sentences(run)],
                [],
            )
        held_out = len(held_out_rows(dataset))
        predictions = {
            self.method_name(arm): by_split(dataset, rows.guess.to_numpy().reshape(-1, held_out))[
                split
            ]
            for arm, rows in self.gather(run, dataset, "guesses").groupby("arm", sort=False)
        }
        answers = SplitPredictions(dataset, split, predictions)
        scores, main = {name: answers.scores(name) for name in predictions}, self.main_method()
        added = sum(dataset.sibling(name).record.rows for name in self.synthetic)
        added += sum(self.rare.shortfalls(dataset).values())
        taught = counted(labels, "label") + f" and {counted(added, 'synthetic image')}" * bool(
            added
        )
        tested = counted(len(answers.rows), f"{split} image")
        verdict = [
            f"From {taught}, {name} reached {percent(found['accuracy'])} accuracy "
            f"and {percent(found['macro_f1'])} macro F1 on {tested}."
            for name, found in scores.items()
        ]
        sections = [
            classification.scores_section(answers, dict.fromkeys(predictions, f"{labels:,}")),
            classification.recall_section(answers),
            classification.confusion_section(answers),
            classification.errors_section(answers, main, chosen_preprocessing(self, run, dataset)),
        ]
        headline = {"split": split, **{name: score.mean for name, score in scores[main].items()}}
        verdict += promotion_sentences(run) if self.seeds > 1 or self.promote_as else []
        verdict += [*self.baseline(dataset, answers.rows).sentences(split), *choice_sentences(run)]
        return Report(title, verdict, sections, headline)
