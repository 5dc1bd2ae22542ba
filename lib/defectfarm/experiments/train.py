"""`train`: one classifier on all of the train split's labels."""

from typing import Literal

import numpy as np
import pandas as pd
import torch

from defectfarm.data import lineage
from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.preprocessing import Pixels, Preprocessing
from defectfarm.errors import UserError
from defectfarm.evaluation import metrics
from defectfarm.evaluation.metrics import Labels, Measure
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.experiments.scoring import (
    by_split,
    choice_sentences,
    held_out_rows,
    held_out_scores,
    reported_split,
)
from defectfarm.models.catalogue import MODELS, Learner, build
from defectfarm.models.classifier import Lesson, Shape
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
        return self.preprocessing_for(dataset, MODELS[self.model])

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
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

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker, run: Run) -> Outcome:
        preprocessing, classes = self.preprocessing(dataset), dataset.record.classes
        crops, rows, labels = self._training_set(dataset)
        pixels = torch.from_numpy(crops).to(worker.device)
        model = build(self.model, Shape.of(preprocessing, classes), unit.seed, worker.device)

        def validation_scores() -> dict[str, float]:
            held_out = dataset.labelled("validation")
            guesses = model.predict(pixels, held_out).argmax(1)
            return metrics.scores(dataset.labels[held_out], guesses, len(classes))

        def on_progress(done: int, total: int) -> None:
            worker.progress(f"step {done} of {total}", done / total)
            worker.milestone(done / total, validation_scores)

        lesson = Lesson(
            pixels, rows, labels, self, unit.seed, None, on_progress, dataset.unlabelled("train")
        )
        model.fit_with_checkpoints(lesson, worker)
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
        (run.folder / "metrics.parquet").write_table(
            self.gather(run, dataset, "metrics").drop(columns="arm")
        )
        title, labels = f"Training {self.model} on {dataset.title}", len(dataset.labelled("train"))
        if (split := reported_split(dataset)) is None:
            return Report(title, ["There is no score: no labelled image was held out."], [])
        guesses = self.gather(run, dataset, "guesses").guess.to_numpy().reshape(self.seeds, -1)
        answers = classification.Answers(
            dataset, split, {self.model: by_split(dataset, guesses)[split]}
        )
        scores = answers.scores(self.model)
        added = sum(dataset.sibling(name).record.rows for name in self.synthetic)
        taught = f"{labels:,} labels" + (f" and {added:,} synthetic images" if added else "")
        verdict = (
            f"From {taught}, {self.model} reached {percent(scores['accuracy'])} accuracy "
            f"and {percent(scores['macro_f1'])} macro F1 on {len(answers.rows):,} {split} images."
        )
        sections = [
            classification.scores_section(answers, {self.model: f"{labels:,}"}),
            classification.recall_section(answers),
            classification.confusion_section(answers),
            classification.errors_section(
                answers, self.model, dataset.pixels(self.preprocessing(dataset))
            ),
        ]
        headline = {"split": split, **{name: score.mean for name, score in scores.items()}}
        return Report(title, [verdict, *choice_sentences(run)], sections, headline)
