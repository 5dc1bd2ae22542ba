"""`distil`: trains a learner, then a quick network to answer as it does, and joins the two."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from defectfarm.data.store.cropping import CropChoice
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.evaluation.cascade import cascaded, handover_confidence, is_unsure
from defectfarm.experiments.job import Outcome, Unit
from defectfarm.experiments.scoring import by_split, held_out_rows
from defectfarm.experiments.train import TrainJob
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers.auto import Auto
from defectfarm.models.classifiers.students import AttoStudent, CompactStudent, Student
from defectfarm.models.pretrained import CONVNEXT_ATTO, weights_file, why_missing
from defectfarm.models.registry import model_class
from defectfarm.registry.bundles import Teacher
from defectfarm.registry.trained import WEIGHTS, TrainedModel
from defectfarm.reports.page import Report
from defectfarm.training.context import TrainContext
from defectfarm.training.devices import channels_last, seeded
from defectfarm.training.inputs import FitInputs
from defectfarm.workspace.runs import Run

_TEACHER, _STUDENT, _CASCADE = "teacher", "pupil", "cascade"
"""As the units and tables of a run name them."""
_STUDENTS: dict[str, type[Student]] = {"compact": CompactStudent, "convnext-atto": AttoStudent}
_SHARED = ("turns", "precision")
_TRIAL_STEPS = 600
_AS_GOOD = 0.01


class DistilJob(TrainJob):
    aliases = {"pupil_steps": "student_steps"}

    kind: Literal["distil"] = "distil"  # type: ignore[assignment]
    student: Literal["auto", "compact", "convnext-atto"] = "auto"
    """`auto` takes `compact` where it is as good as the teacher, and else `convnext-atto`."""
    student_steps: PositiveInt | None = None
    """Steps of 32 images. Unset, 10,000 for `compact` and 1,500 for `convnext-atto`."""

    def taken_model_keys(self) -> set[str]:
        return super().taken_model_keys() | set(_SHARED)

    def resolved(self) -> dict[str, Any]:
        student = CompactStudent.Config.picked_from(self.model_values()).flat()
        return super().resolved() | {key: student[key] for key in _SHARED}

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        CompactStudent.check("the student", self.preprocessing(dataset).size)
        if self.student == "convnext-atto":
            weights_file(CONVNEXT_ATTO)

    def check_one_method(self) -> None:
        raise UserError("A distillation cannot be swept. Sweep `train` to find its teacher.")

    def units(self, dataset: Dataset) -> list[Unit]:
        kind = model_class(self.model)
        may_cascade = self.student != "compact" and (kind is Auto or _is_pretrained(kind))
        arms = enumerate((_TEACHER, _STUDENT, _CASCADE)[: 2 + may_cascade])
        return [Unit(seed, arm, stage=stage) for stage, arm in arms for seed in self.seed_numbers]

    def stand_in(self, unit: Unit) -> Unit:
        return Unit(unit.seed, _TEACHER)

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        if unit.arm == _CASCADE:
            outcome = self._cascade(unit, dataset, context, run)
        else:
            outcome = super().run_unit(unit, dataset, context, run)
        if unit.arm != _STUDENT:
            return replace(outcome, validation_score=None)  # so it is promoted only by name
        return replace(outcome, details={"student_because": outcome.details.get("because", "")})

    def choose_crop(
        self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run
    ) -> CropChoice:
        if unit.arm == _TEACHER:
            return super().choose_crop(unit, dataset, context, run)
        card = TrainedModel.card_in(run.unit_folder(Unit(unit.seed, _TEACHER).name))
        return CropChoice(card.preprocessing.crop or "frame", card.cropped_because)

    def prepare(
        self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run
    ) -> tuple[Classifier, FitInputs]:
        """The student sees every image of the train split, and none of its labels."""
        if unit.arm == _TEACHER:
            return super().prepare(unit, dataset, context, run)
        trained = _loaded(run, Unit(unit.seed, _TEACHER), context)
        teacher = trained.classifier
        crops, rows = context.crops(dataset, trained.card.preprocessing), dataset.rows("train")
        teacher.share_out(crops, rows, context)
        logits, embeddings = teacher.examine(crops, rows, teacher.precision)
        inputs = FitInputs(crops, rows, logits.argmax(1), unit.seed)

        def build(kind: type[Student], steps: int) -> Student:
            shared = {key: value for key, value in self.model_values().items() if key in _SHARED}
            epochs = math.ceil(steps / math.ceil(len(rows) / 32))
            config = kind.Config.picked_from(shared | {"epochs": epochs, "class_weights": False})
            with seeded(unit.seed):
                student = kind(teacher.shape, config, logits, embeddings)
            return channels_last(student, context.device)

        def compact_accuracy() -> float:
            context.progress("a trial of the compact student", None)
            trial = build(CompactStudent, min(_TRIAL_STEPS, self.student_steps or _TRIAL_STEPS))
            trial.fit(inputs, context.alone())
            checks = dataset.labelled("validation")
            return float((trial.predict(crops, checks).argmax(1) == dataset.labels[checks]).mean())

        name, because = context.decided("student", partial(self._choose, trained, compact_accuracy))
        student = build(_STUDENTS[name], self.student_steps or _STUDENTS[name].usual_steps)
        student.because = because
        return student, inputs

    def _choose(
        self, teacher: TrainedModel, compact_accuracy: Callable[[], float]
    ) -> tuple[str, str]:
        """A student, and why."""
        if self.student != "auto" or not _is_pretrained(type(teacher.classifier)):
            return self.student.replace("auto", "compact"), ""
        if cause := why_missing(CONVNEXT_ATTO):
            return "compact", f"The pretrained student could not be tried. {cause}"
        if not (scores := teacher.card.scores.get("validation")):
            return "convnext-atto", "No validation label could show that a smaller one is as good."
        found = compact_accuracy()
        return "compact" if found >= scores["accuracy"] - _AS_GOOD else "convnext-atto", (
            f"In a short trial, the compact student scored {found:.0%} on the validation split, "
            f"against its teacher's {scores['accuracy']:.0%}."
        )

    def _cascade(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        """There is none if the teacher is as quick, or if the student nearly always agrees."""
        teaching = Unit(unit.seed, _TEACHER)
        teacher = _loaded(run, teaching, context)
        has_checks = len(dataset.labelled("validation"))
        if context.rank > 0 or not has_checks or not _is_pretrained(type(teacher.classifier)):
            return Outcome({})
        student = _loaded(run, Unit(unit.seed, _STUDENT), context)
        crops, scored = context.crops(dataset, teacher.card.preprocessing), held_out_rows(dataset)
        quick, slow = (model.classifier.predict(crops, scored) for model in (student, teacher))
        checks = by_split(dataset, np.arange(len(scored)))["validation"]
        if not (below := handover_confidence(quick[checks], slow[checks])):
            return Outcome({})
        share = float(is_unsure(quick[checks], below).mean())
        facts = {"teacher": Teacher(unit=teaching.name, below=below, share=share)}
        card = student.card.model_copy(update=facts)
        predictions = cascaded(quick, slow.__getitem__, below).argmax(1)
        outcome = self.scored(TrainedModel(student.classifier, card), dataset, predictions)
        return replace(outcome, details={"teacher_share": share})

    def method_name(self, arm: str) -> str:
        return "student" if arm == _STUDENT else arm

    def main_method(self) -> str:
        return "student"

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        report = super().summarise(run, dataset)
        student = run.unit(Unit(self.seed, _STUDENT).name)
        folder, because = run.unit_folder(student.name), student.details.get("student_because", "")
        size = len((folder / WEIGHTS).read_bytes())
        report.verdict.append(
            f"The student is {TrainedModel.card_in(folder).model}, and its weights take "
            f"{size / 1e6:.2f} MB. {because}".strip()
        )
        for unit in [unit for unit in run.finished_units() if "teacher_share" in unit.details][:1]:
            report.verdict.append(
                f"The cascade asks the teacher about {unit.details['teacher_share']:.0%} of the "
                f"images. To serve it, promote this run with `--unit {unit.name}`."
            )
        return report


def _is_pretrained(kind: type[Classifier]) -> bool:
    return hasattr(kind, "backbone_type")


def _loaded(run: Run, unit: Unit, context: TrainContext) -> TrainedModel:
    trained = TrainedModel.load(run.unit_folder(unit.name))
    channels_last(trained.classifier, context.device)
    return trained
