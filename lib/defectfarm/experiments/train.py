"""`train`: one classifier on all of the train split's labels."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from defectfarm.data import lineage
from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.preprocessing import Pixels, Preprocessing
from defectfarm.errors import UserError
from defectfarm.evaluation import metrics
from defectfarm.evaluation.metrics import Labels, Measure
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.experiments.scoring import (
    by_split,
    check_has_two_classes,
    choice_sentences,
    held_out_rows,
    held_out_scores,
    reported_split,
)
from defectfarm.models.catalogue import MODELS, Learner, build
from defectfarm.models.classifier import Classifier, Shape
from defectfarm.models.lesson import Lesson
from defectfarm.models.worker import Worker
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports import classification
from defectfarm.reports.page import Report, percent
from defectfarm.settings import Names
from defectfarm.workspace.runs import Run


class TrainJob(Learner, Job):
    executor = "train"
    objective_names = metrics.SCORE_NAMES

    kind: Literal["train"] = "train"
    measure: Measure = "macro_f1"
    """The validation score that picks the best seed."""
    synthetic: Names = []
    """Data sets from `synthesize` to add, if their generators saw only this train split."""

    def preprocessing(self, dataset: Dataset, usual_size: int = 0) -> Preprocessing:
        usual = self.preprocessing_for(dataset, MODELS[self.model]).size
        lineages = (dataset.sibling(name).record.lineage for name in self.synthetic)
        made_at = [made.preprocessing.size for made in lineages if made]
        return super().preprocessing(dataset, min([usual, *made_at]))

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        check_has_two_classes(dataset)
        self.check_size(self.preprocessing(dataset).size)
        for synthetic in map(dataset.sibling, self.synthetic):
            if unheld := lineage.unheld(synthetic, dataset, dataset.labelled("train")):
                raise UserError(
                    f"The generator of {synthetic.title} saw {unheld} labels that are not in the "
                    f"train split of {dataset.title}, so its images could leak them."
                )
            lineage.check_fits(synthetic, self.preprocessing(dataset))
        workers = self.workers or 1
        if workers > 1 and not MODELS[self.model].data_parallel:
            raise UserError(f"The model {self.model} cannot be shared out. Set workers=1.")
        if self.batch_size and self.batch_size < 2 * workers:
            raise UserError(f"batch_size is {self.batch_size}: too few for {workers} workers.")

    def course(
        self, unit: Unit, dataset: Dataset, worker: Worker, run: Run
    ) -> tuple[Classifier, Lesson]:
        """The untrained model, and what it is to learn."""
        crops, rows, labels = self._training_set(dataset)
        shape = Shape.of(self.preprocessing(dataset), dataset.record.classes)
        unlabelled = dataset.unlabelled("train")
        lesson = Lesson(worker.hold(crops), rows, labels, self, unit.seed, unlabelled=unlabelled)
        return build(self.model, shape, unit.seed, worker.device), lesson

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker, run: Run) -> Outcome:
        preprocessing, classes = self.preprocessing(dataset), dataset.record.classes
        model, lesson = self.course(unit, dataset, worker, run)
        pixels = lesson.pixels

        def validation_scores() -> dict[str, float]:
            held_out = dataset.labelled("validation")
            guesses = model.predict(pixels, held_out).argmax(1)
            return metrics.scores(dataset.labels[held_out], guesses, len(classes))

        def on_progress(done: int, total: int) -> None:
            worker.progress(f"step {done} of {total}", done / total)
            worker.milestone(done / total, validation_scores)

        model.fit_with_checkpoints(replace(lesson, on_progress=on_progress), worker)
        if worker.rank > 0:
            return Outcome({})
        scored = held_out_rows(dataset)
        guesses = model.predict(pixels, scored).argmax(1)
        scores = held_out_scores(dataset, guesses)
        card = ModelCard(
            model=self.model, preprocessing=preprocessing, classes=classes, scores=scores
        )
        tables = {
            "metrics": pd.DataFrame([{"split": split, **row} for split, row in scores.items()]),
            "guesses": pd.DataFrame({"row": scored, "guess": guesses}),
        }
        validation = scores.get("validation", {})
        trained = TrainedModel.of(model, card)
        return Outcome(tables, trained, validation.get(self.measure), validation, trained.choice())

    def _training_set(self, dataset: Dataset) -> tuple[Pixels, Rows, Labels]:
        """The data set's crops with any synthetic ones behind them, and what to learn from."""
        preprocessing, rows = self.preprocessing(dataset), dataset.labelled("train")
        pixels, labels = dataset.pixels(preprocessing), dataset.labels[rows]
        if not (sets := [dataset.sibling(name) for name in self.synthetic]):
            return pixels, rows, labels
        added = [dataset.record.classes.index(label) for s in sets for label in s.table.label]
        return (
            np.concatenate([pixels, lineage.synthetic_pixels(sets, preprocessing)]),
            np.concatenate([rows, len(pixels) + np.arange(len(added))]),
            np.concatenate([labels, added]),
        )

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
        guesses = {
            arm or self.model: by_split(dataset, rows.guess.to_numpy().reshape(self.seeds, -1))[
                split
            ]
            for arm, rows in self.gather(run, dataset, "guesses").groupby("arm", sort=False)
        }
        answers = classification.Answers(dataset, split, guesses)
        scores, last = {name: answers.scores(name) for name in guesses}, [*guesses][-1]
        added = sum(dataset.sibling(name).record.rows for name in self.synthetic)
        taught = f"{labels:,} labels" + (f" and {added:,} synthetic images" if added else "")
        verdict = [
            f"From {taught}, {name} reached {percent(found['accuracy'])} accuracy "
            f"and {percent(found['macro_f1'])} macro F1 on {len(answers.rows):,} {split} images."
            for name, found in scores.items()
        ]
        sections = [
            classification.scores_section(answers, dict.fromkeys(guesses, f"{labels:,}")),
            classification.recall_section(answers),
            classification.confusion_section(answers),
            classification.errors_section(
                answers, last, dataset.pixels(self.preprocessing(dataset))
            ),
        ]
        headline = {"split": split, **{name: score.mean for name, score in scores[last].items()}}
        verdict += [*self.baseline(dataset, answers.rows).sentences(split), *choice_sentences(run)]
        return Report(title, verdict, sections, headline)
