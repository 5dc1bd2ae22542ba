"""`distil`: trains a learner, and then the compact network to answer as it does."""

import math
from dataclasses import replace
from typing import Literal

from pydantic import PositiveInt

from defectfarm.data.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.job import Outcome, Unit
from defectfarm.experiments.train import TrainJob
from defectfarm.models.classifier import Classifier
from defectfarm.models.devices import channels_last
from defectfarm.models.distillation import Pupil
from defectfarm.models.lesson import Lesson, Training
from defectfarm.models.randomness import seeded
from defectfarm.models.worker import Worker
from defectfarm.registry.trained import WEIGHTS, TrainedModel
from defectfarm.reports.page import Report
from defectfarm.workspace.runs import Run

_TEACHER, _PUPIL = "teacher", "pupil"


class DistilJob(TrainJob):
    kind: Literal["distil"] = "distil"  # type: ignore[assignment]
    pupil_steps: PositiveInt = 10_000
    """The pupil's steps of 32 images. The other keys are the teacher's."""

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        Pupil.check_size("the pupil", self.preprocessing(dataset).size)

    def check_one_method(self) -> None:
        raise UserError("A distillation cannot be swept. Sweep `train` to find its teacher.")

    def units(self, dataset: Dataset) -> list[Unit]:
        arms = enumerate((_TEACHER, _PUPIL))
        return [Unit(seed, arm, stage=stage) for stage, arm in arms for seed in self.seed_numbers]

    def stand_in(self, unit: Unit) -> Unit:
        return Unit(unit.seed, _TEACHER)

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker, run: Run) -> Outcome:
        outcome = super().run_unit(unit, dataset, worker, run)
        # Without a score, a teacher is promoted only by name.
        return replace(outcome, validation_score=None) if unit.arm == _TEACHER else outcome

    def course(
        self, unit: Unit, dataset: Dataset, worker: Worker, run: Run
    ) -> tuple[Classifier, Lesson]:
        """The pupil sees every image of the train split, and none of its labels."""
        if unit.arm == _TEACHER:
            return super().course(unit, dataset, worker, run)
        trained = TrainedModel.load(run.unit_folder(Unit(unit.seed, _TEACHER).name))
        teacher = channels_last(trained.classifier, worker.device)
        pixels = worker.hold(dataset.pixels(trained.card.preprocessing))
        rows = dataset.rows("train")
        logits, embeddings = teacher.examine(pixels, rows, self.precision)
        with seeded(unit.seed):
            pupil = channels_last(Pupil(teacher.shape, logits, embeddings), worker.device)
        epochs = math.ceil(self.pupil_steps / math.ceil(len(rows) / 32))
        training = Training(
            turns=self.turns, precision=self.precision, epochs=epochs, class_weights=False
        )
        return pupil, Lesson(pixels, rows, logits.argmax(1), training, unit.seed)

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        report = super().summarise(run, dataset)
        size = len((run.unit_folder(Unit(self.seed, _PUPIL).name) / WEIGHTS).read_bytes())
        report.verdict.append(f"The pupil's weights take {size / 1e6:.2f} MB.")
        return report
