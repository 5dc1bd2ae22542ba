"""`distil`: trains a learner, and then the compact network to answer as it does."""

import math
from dataclasses import replace
from typing import Any, Literal

from pydantic import PositiveInt

from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.job import Outcome, Unit
from defectfarm.experiments.train import TrainJob
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers.compact import Student
from defectfarm.registry.trained import WEIGHTS, TrainedModel
from defectfarm.reports.page import Report
from defectfarm.training.context import TrainContext
from defectfarm.training.devices import channels_last, seeded
from defectfarm.training.inputs import FitInputs
from defectfarm.workspace.runs import Run

_TEACHER, _STUDENT = "teacher", "pupil"
"""As the units and tables of a run name them."""
_SHARED = ("turns", "precision")


class DistilJob(TrainJob):
    aliases = {"pupil_steps": "student_steps"}

    kind: Literal["distil"] = "distil"  # type: ignore[assignment]
    student_steps: PositiveInt = 10_000
    """The student's steps of 32 images. It shares only `turns` and `precision` with its teacher."""

    def taken_model_keys(self) -> set[str]:
        return super().taken_model_keys() | set(_SHARED)

    def resolved(self) -> dict[str, Any]:
        student = Student.Config.picked_from(self.model_values()).flat()
        return super().resolved() | {key: student[key] for key in _SHARED}

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        Student.check("the student", self.preprocessing(dataset).size)

    def check_one_method(self) -> None:
        raise UserError("A distillation cannot be swept. Sweep `train` to find its teacher.")

    def units(self, dataset: Dataset) -> list[Unit]:
        arms = enumerate((_TEACHER, _STUDENT))
        return [Unit(seed, arm, stage=stage) for stage, arm in arms for seed in self.seed_numbers]

    def stand_in(self, unit: Unit) -> Unit:
        return Unit(unit.seed, _TEACHER)

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        outcome = super().run_unit(unit, dataset, context, run)
        # Without a score, a teacher is promoted only by name.
        return replace(outcome, validation_score=None) if unit.arm == _TEACHER else outcome

    def prepare(
        self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run
    ) -> tuple[Classifier, FitInputs]:
        """The student sees every image of the train split, and none of its labels."""
        if unit.arm == _TEACHER:
            return super().prepare(unit, dataset, context, run)
        trained = TrainedModel.load(run.unit_folder(Unit(unit.seed, _TEACHER).name))
        teacher = channels_last(trained.classifier, context.device)
        crops, rows = context.crops(dataset, trained.card.preprocessing), dataset.rows("train")
        teacher.share_out(crops, rows, context)
        logits, embeddings = teacher.examine(crops, rows, teacher.precision)
        epochs = math.ceil(self.student_steps / math.ceil(len(rows) / 32))
        shared = {key: value for key, value in self.model_values().items() if key in _SHARED}
        config = Student.Config.picked_from(shared | {"epochs": epochs, "class_weights": False})
        with seeded(unit.seed):
            student = Student(teacher.shape, config, logits, embeddings)
        return channels_last(student, context.device), FitInputs(
            crops, rows, logits.argmax(1), unit.seed
        )

    def method_name(self, arm: str) -> str:
        return "student" if arm == _STUDENT else arm

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        report = super().summarise(run, dataset)
        size = len((run.unit_folder(Unit(self.seed, _STUDENT).name) / WEIGHTS).read_bytes())
        report.verdict.append(f"The student's weights take {size / 1e6:.2f} MB.")
        return report
