"""`simulate`: active learning against known labels, for each arm and seed."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, field_validator, model_validator

from defectfarm.active.config import ActiveLearningConfig
from defectfarm.active.loop import ActiveLearner
from defectfarm.active.simulation import History, noisy, simulate
from defectfarm.active.spatial import WaferMap
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.curves import CurvePredictions, area
from defectfarm.evaluation.metrics import SCORE_NAMES, Measure
from defectfarm.experiments.crop_choice import CropTrial
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.experiments.scoring import (
    by_split,
    check_has_two_classes,
    choice_sentences,
    chosen_preprocessing,
    held_out_rows,
    held_out_scores,
    reported_split,
)
from defectfarm.experiments.simulate.verdict import SimulationResults
from defectfarm.models.classifier import Classifier
from defectfarm.models.registry import ModelName, build, model_class
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports.page import Report
from defectfarm.settings import INLINE, explain, merged
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.inputs import Shape
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name

_OF_AN_ARM = {"model", "noise", "stop", *ActiveLearningConfig.known_keys()}


class SimulateJob(Job):
    free_on_resume = Job.free_on_resume | {"workers"}
    objective_names = ("area", "labels", *SCORE_NAMES)
    trial_defaults = {"arms": {"default": {}}}

    kind: Literal["simulate"] = "simulate"
    seeds: int = Field(5, ge=1, le=10_000)
    """How many times each arm is repeated. One seed gives no verdict."""
    model: ModelName = "auto"
    """A [listed model](models.md), `timm/NAME` or `package.module:Class`."""
    active: Annotated[ActiveLearningConfig, INLINE]
    noise: float = Field(0, ge=0, lt=1)
    """The share of bought labels that are wrong. Scores still use the right ones."""
    stop: bool = False
    """Ends when the stop rule says so. Without it, the report only says when that would be."""
    arms: dict[str, dict[str, Any]] = {"default": {}, "random": {"strategy": "random"}}
    """Each arm's name and the settings in which it differs from the job. `null` removes an arm."""
    measure: Measure = "macro_f1"
    """The score whose learning curve decides the verdict."""
    target: float | None = Field(None, gt=0, le=1)
    """The score that labels are counted to. Unset, the best that random picks reach."""

    stack: int = Field(1, ge=1, le=256)
    """Units whose networks a worker trains as one. It is meant for GPUs, and changes rounding."""

    @field_validator("arms", mode="before")
    @classmethod
    def _without_removed_arms(cls, arms: Any) -> Any:
        if not isinstance(arms, dict):
            return arms
        return {checked_name(str(k), "arm"): v for k, v in arms.items() if v is not None}

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if not self.arms:
            raise ValueError("there are no arms")
        for arm, changes in self.arms.items():
            try:
                for key in changes.keys() & self.known_keys().keys() - _OF_AN_ARM:
                    raise ValueError(f"{key} is the same for all arms")
                self.arm(arm)
            except ValueError as error:
                cause = explain(error) if isinstance(error, ValidationError) else error
                raise ValueError(f"arms.{arm}: {cause}") from error
        return self

    def arm(self, name: str) -> "SimulateJob":
        """The job with that arm's settings as its own."""
        if self.arms == {name: {}}:
            return self
        takes = model_class(self._model_of(name)).Config.known_keys()
        shared = self.flat() | {k: v for k, v in self.model_settings.items() if k in takes}
        return self.model_validate(merged(shared, self.arms[name]) | {"arms": {name: {}}})

    def _model_of(self, arm: str) -> str:
        return str(self.arms[arm].get("model", self.model))

    def model_names(self) -> list[str]:
        return [self._model_of(arm) for arm in self.arms]

    def ignored_keys(self) -> dict[str, Any]:
        ignored = super().ignored_keys()
        for arm, changes in self.arms.items():
            takes = _OF_AN_ARM | model_class(self._model_of(arm)).Config.known_keys().keys()
            ignored |= {f"arms.{arm}.{k}": v for k, v in changes.items() if k not in takes}
        return ignored

    def preprocessing(self, dataset: Dataset, usual_size: int = 0) -> Preprocessing:
        """That of the first arm."""
        return self.preprocessing_for(dataset, model_class(self.model_names()[0]))

    def learner(
        self, dataset: Dataset, classes: int, pool: Rows, seed: int, context: TrainContext
    ) -> ActiveLearner:
        setups = _Setups(self, model_class(self.model), dataset, classes, seed, context)
        return ActiveLearner(self.active, setups, pool, WaferMap.of(dataset.table), seed)

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        check_has_two_classes(dataset)
        for arm in map(self.arm, self.arms):
            model_class(arm.model).check(arm.model, arm.preprocessing(dataset).size)
        if reported_split(dataset) is None:
            raise UserError(
                f"{dataset.title} has no labelled validation or test images to score on."
            )

    def units(self, dataset: Dataset) -> list[Unit]:
        return [Unit(seed, arm) for seed in self.seed_numbers for arm in self.arms]

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        arm = self.arm(unit.arm)
        classes, scored = dataset.record.classes, held_out_rows(dataset)
        loop = arm.learner(dataset, len(classes), dataset.labelled("train"), unit.seed, context)
        loop.also_unlabelled = dataset.unlabelled("train")

        def on_round(history: History) -> None:
            share = len(history.rounds) / arm.active.expected_rounds(len(loop.pool))
            context.milestone(share, lambda: self._validation_scores(dataset, history))

        oracle = noisy(dataset.labels, len(classes), arm.noise, unit.seed)
        history = simulate(loop, arm.model, oracle, scored, context, on_round, arm.stop)

        rounds = pd.DataFrame(history.rounds)
        predictions = np.stack([found.numpy() for found in rounds.pop("guesses")])
        scores = [held_out_scores(dataset, found) for found in predictions]
        curve = pd.DataFrame(
            {"split": split, "labels": done.labels, **values}
            | {"seconds": done.seconds, "model": done.model, "stop": done.stop}
            for done, by_name in zip(rounds.itertuples(), scores, strict=True)
            for split, values in by_name.items()
        )
        answers = {
            "labels": rounds.labels.repeat(len(scored)),
            "row": np.tile(scored, len(rounds)),
            "guess": predictions.ravel(),
        }
        tables = {
            "curves": curve,
            "guesses": pd.DataFrame(answers),
            "queries": pd.DataFrame(history.queries, columns=["round", "row", "outcome", "asked"]),
        }
        card = ModelCard(
            model=arm.model,
            preprocessing=arm.with_crop(loop.crop.crop).preprocessing(dataset),
            classes=classes,
            scores=scores[-1],
            cropped_because=loop.crop.because,
        )
        validation = self._validation_scores(dataset, history)
        trained = TrainedModel.of(loop.model, card)
        return Outcome(tables, trained, validation.get(self.measure), validation, trained.choice())

    def _validation_scores(self, dataset: Dataset, history: History) -> dict[str, float]:
        """The last round's, and the area under the curve of `measure`."""
        if not len(dataset.labelled("validation")):
            return {}
        labels = np.array([done["labels"] for done in history.rounds])
        scores = [
            held_out_scores(dataset, done["guesses"].numpy())["validation"]
            for done in history.rounds
        ]
        heights = np.array([score[self.measure] for score in scores])
        return scores[-1] | {
            "area": float(area(labels, heights, labels[-1])),
            "labels": float(labels[-1]),
        }

    def side_by_side(self) -> int:
        return self.stack

    def usual_objective(self) -> dict[str, Literal["max", "min"]]:
        return {"area": "max"}

    def check_one_method(self) -> None:
        if len(self.arms) > 1:
            raise UserError("A sweep of simulations takes one arm. Search what the arms differ in.")

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        from defectfarm.reports import classification, simulation  # workers need no plotting

        curves, queries = self.gather(run, dataset, "curves"), self.gather(run, dataset, "queries")
        (run.folder / "curves.parquet").write_table(curves)
        ids = dataset.table.id.to_numpy()[queries.row]
        (run.folder / "queries.parquet").write_table(queries.assign(id=ids))
        split = reported_split(dataset)
        assert split is not None
        predictions: dict[str, list[CurvePredictions]] = {arm: [] for arm in self.arms}
        for unit in self.units(dataset):
            table = (run.unit_folder(unit.name) / "guesses.parquet").read_table()
            labels = table.labels.unique()
            answers = by_split(dataset, table.guess.to_numpy().reshape(len(labels), -1))
            predictions[unit.arm].append(CurvePredictions(labels, answers[split]))
        arms = {arm: self.arm(arm).resolved() | {"arms": None} for arm in self.arms}
        rounds = curves[curves.split == split]
        deciding = checks if len(checks := curves[curves.split == "validation"]) else rounds
        results = SimulationResults(
            dataset, split, self.measure, arms, rounds, predictions, queries, self.target, deciding
        )
        final, bought = results.final, {arm: f"{n:,.0f}" for arm, n in results.bought.items()}
        shown = chosen_preprocessing(self, run, dataset)
        sections = [
            simulation.curves_section(rounds, split, self.measure),
            classification.scores_section(final, bought),
            classification.recall_section(final),
            classification.confusion_section(final),
            simulation.queries_section(dataset, queries),
            classification.errors_section(final, results.best, shown),
        ]
        baseline = self.baseline(dataset, final.rows).sentences(split)
        verdict = [*results.verdict(), *baseline, *choice_sentences(run)]
        return Report(f"Active learning on {dataset.title}", verdict, sections, results.metrics())


@dataclass(frozen=True)
class _Setups(CropTrial):
    job: SimulateJob
    classes: int
    seed: int
    context: TrainContext

    def setup(self, crop: int | str) -> tuple[Classifier, Crops]:
        job, context = self.job, self.context
        cut = job.with_crop(crop).preprocessing_for(self.dataset, self.model)
        shape = Shape.of(cut, [""] * self.classes)
        model = build(job.model, shape, job.model_values(), self.seed, context.device)
        return model, context.crops(self.dataset, cut)
