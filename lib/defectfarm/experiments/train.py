"""`train`: one classifier on all of the train split's labels."""

from typing import Literal

import pandas as pd
import torch

from defectfarm.data.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Measure
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.experiments.scoring import by_split, held_out_rows, held_out_scores, reported_split
from defectfarm.models.catalogue import MODELS, Learner, build
from defectfarm.models.classifier import Lesson, Shape
from defectfarm.models.worker import Worker
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports import classification
from defectfarm.reports.page import Report, percent
from defectfarm.workspace.runs import Run


class TrainJob(Learner, Job):
    executor = "train"

    kind: Literal["train"] = "train"
    measure: Measure = "macro_f1"
    """The validation score that picks the best seed."""

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        self.check_size(self.size)
        workers = self.workers or 1
        if workers > 1 and not MODELS[self.model].data_parallel:
            raise UserError(f"The model {self.model} cannot be shared out. Set workers=1.")
        if self.batch_size and self.batch_size < 2 * workers:
            raise UserError(f"batch_size is {self.batch_size}: too few for {workers} workers.")

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker) -> Outcome:
        preprocessing, classes = self.preprocessing(dataset), dataset.record.classes
        pixels = torch.from_numpy(dataset.pixels(preprocessing)).to(worker.device)
        model = build(self.model, Shape.of(preprocessing, classes), unit.seed, worker.device)
        if saved := worker.restore():
            model.load_training_state(saved)

        def on_progress(done: int, total: int) -> None:
            worker.progress(f"step {done} of {total}")
            worker.save_if_due(model.training_state)

        rows = dataset.labelled("train")
        model.fit(
            Lesson(pixels, rows, dataset.labels[rows], self, unit.seed, None, on_progress), worker
        )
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
        validation = scores.get("validation", {}).get(self.measure)
        return Outcome(tables, TrainedModel(model, card), validation)

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        (run.folder / "metrics.parquet").write_table(
            self.gather(run, "metrics").drop(columns="arm")
        )
        title, labels = f"Training {self.model} on {dataset.title}", len(dataset.labelled("train"))
        if (split := reported_split(dataset)) is None:
            return Report(title, ["There is no score: no labelled image was held out."], [])
        guesses = self.gather(run, "guesses").guess.to_numpy().reshape(self.seeds, -1)
        answers = classification.Answers(
            dataset, split, {self.model: by_split(dataset, guesses)[split]}
        )
        scores = answers.scores(self.model)
        verdict = (
            f"From {labels:,} labels, {self.model} reached {percent(scores['accuracy'])} accuracy "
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
        metrics = {"split": split, **{name: score.mean for name, score in scores.items()}}
        return Report(title, [verdict], sections, metrics)
