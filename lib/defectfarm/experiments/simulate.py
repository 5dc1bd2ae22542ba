"""`simulate`: active learning against known labels, for each arm and seed."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, field_validator, model_validator

from defectfarm.active.loop import Loop
from defectfarm.active.plan import Plan
from defectfarm.active.simulation import History, noisy, simulate
from defectfarm.active.spatial import WaferMap
from defectfarm.data.datasets import Dataset
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.errors import UserError
from defectfarm.evaluation.curves import Guesses, area
from defectfarm.evaluation.metrics import SCORE_NAMES, Measure
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.experiments.scoring import (
    by_split,
    check_has_two_classes,
    choice_sentences,
    held_out_rows,
    held_out_scores,
    reported_split,
)
from defectfarm.models.catalogue import MODELS, build
from defectfarm.models.classifier import Shape
from defectfarm.models.worker import Worker
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports.page import Report
from defectfarm.settings import explain, merged
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name


class Arm(Plan):
    noise: float = Field(0, ge=0, lt=1)
    """The share of bought labels that are wrong. Scores still use the right ones."""
    stop: bool = False
    """Ends when the stop rule says so. Without it, the report only says when that would be."""


class SimulateJob(Arm, Job):
    free_on_resume = Job.free_on_resume | {"workers"}
    objective_names = ("area", "labels", *SCORE_NAMES)
    trial_defaults = {"arms": {"default": {}}}

    kind: Literal["simulate"] = "simulate"
    seeds: int = Field(5, ge=1, le=10_000)
    """How many times each arm is repeated. One seed gives no verdict."""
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
        for arm in self.arms:
            try:
                self.plan(arm)
            except ValidationError as error:
                raise ValueError(explain(error, f"arms.{arm}")) from error
        return self

    def plan(self, arm: str) -> Arm:
        shared = self.model_dump(include=set(Arm.model_fields))
        return Arm.model_validate(merged(shared, self.arms[arm]))

    def preprocessing(self, dataset: Dataset, usual_size: int = 0) -> Preprocessing:
        return self.arm_preprocessing(dataset, next(iter(self.arms)))

    def arm_preprocessing(self, dataset: Dataset, arm: str) -> Preprocessing:
        return self.preprocessing_for(dataset, MODELS[self.plan(arm).model])

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        check_has_two_classes(dataset)
        for arm in self.arms:
            self.plan(arm).check_size(self.arm_preprocessing(dataset, arm).size)
        if reported_split(dataset) is None:
            raise UserError(
                f"{dataset.title} has no labelled validation or test images to score on."
            )

    def units(self, dataset: Dataset) -> list[Unit]:
        return [Unit(seed, arm) for seed in self.seed_numbers for arm in self.arms]

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker, run: Run) -> Outcome:
        plan, preprocessing = self.plan(unit.arm), self.arm_preprocessing(dataset, unit.arm)
        classes, scored = dataset.record.classes, held_out_rows(dataset)
        pixels = worker.hold(dataset.pixels(preprocessing))
        model = build(plan.model, Shape.of(preprocessing, classes), unit.seed, worker.device)
        loop = Loop(
            plan, model, pixels, dataset.labelled("train"), WaferMap.of(dataset.table), unit.seed
        )
        loop.also_unlabelled = dataset.unlabelled("train")

        def on_round(history: History) -> None:
            share = len(history.rounds) / plan.expected_rounds(len(loop.pool))
            worker.milestone(share, lambda: self._validation_scores(dataset, history))

        oracle = noisy(dataset.labels, len(classes), plan.noise, unit.seed)
        history = simulate(loop, oracle, scored, worker, on_round, plan.stop)

        rounds = pd.DataFrame(history.rounds)
        guesses = np.stack([guess.numpy() for guess in rounds.pop("guesses")])
        scores = [held_out_scores(dataset, guess) for guess in guesses]
        curve = pd.DataFrame(
            {"split": split, "labels": done.labels, **values}
            | {"seconds": done.seconds, "model": done.model, "stop": done.stop}
            for done, by_name in zip(rounds.itertuples(), scores, strict=True)
            for split, values in by_name.items()
        )
        answers = {
            "labels": rounds.labels.repeat(len(scored)),
            "row": np.tile(scored, len(rounds)),
            "guess": guesses.ravel(),
        }
        tables = {
            "curves": curve,
            "guesses": pd.DataFrame(answers),
            "queries": pd.DataFrame(history.queries, columns=["round", "row", "outcome", "asked"]),
        }
        card = ModelCard(
            model=plan.model, preprocessing=preprocessing, classes=classes, scores=scores[-1]
        )
        validation = self._validation_scores(dataset, history)
        trained = TrainedModel.of(model, card)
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
        from defectfarm.reports.simulation import Simulation  # workers need no plotting

        curves, queries = self.gather(run, dataset, "curves"), self.gather(run, dataset, "queries")
        (run.folder / "curves.parquet").write_table(curves)
        ids = dataset.table.id.to_numpy()[queries.row]
        (run.folder / "queries.parquet").write_table(queries.assign(id=ids))
        split = reported_split(dataset)
        assert split is not None
        guesses: dict[str, list[Guesses]] = {arm: [] for arm in self.arms}
        for unit in self.units(dataset):
            table = (run.unit_folder(unit.name) / "guesses.parquet").read_table()
            labels = table.labels.unique()
            answers = by_split(dataset, table.guess.to_numpy().reshape(len(labels), -1))
            guesses[unit.arm].append(Guesses(labels, answers[split]))
        plans = {arm: self.plan(arm) for arm in self.arms}
        results = Simulation(
            dataset, split, self.measure, plans, curves[curves.split == split], guesses, queries
        )
        report = results.report(self.target, dataset.pixels(self.preprocessing(dataset)))
        baseline = self.baseline(dataset, dataset.labelled(split))
        report.verdict.extend([*baseline.sentences(split), *choice_sentences(run)])
        return report
