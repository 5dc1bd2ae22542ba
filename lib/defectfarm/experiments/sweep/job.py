"""A sweep's settings, and the job that each of its trials runs."""

import itertools
import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from defectfarm.data.store.datasets import Dataset
from defectfarm.data.store.folds import SEALED, fold_numbers
from defectfarm.errors import UserError, suggestion
from defectfarm.experiments.job import Job, Unit
from defectfarm.experiments.kinds import WORKING_KINDS, validated
from defectfarm.experiments.sweep.space import Params, Range, flat_search
from defectfarm.models.registry import listed_keys
from defectfarm.settings import merged, one_of, value_at, with_value

SECONDS = "seconds"
_DEFAULT_TRIALS = 20
_NOT_SEARCHED = (
    "kind",
    "dataset",
    "promote_as",
    "workers",
    "cpus_per_worker",
    "gpus_per_worker",
    "wait_minutes",
)


class SweepJob(Job):
    free_on_resume = Job.free_on_resume | {"trials", "hours", "concurrent_trials", "refit"}

    kind: Literal["sweep"] = "sweep"
    of: Annotated[str, one_of(WORKING_KINDS, "kind")]
    """The kind of job to search."""
    job: dict[str, Any] = {}
    """That job's settings. They can also stand beside the sweep's own, as in `epochs=5`."""
    search: Annotated[dict[str, Range], BeforeValidator(flat_search)] = Field(min_length=1)
    """For each dotted key: `{float: [a, b]}`, `{log: [a, b]}`, `{integer: [a, b]}` or
    `{choice: [a, b, c]}`."""
    objectives: dict[str, Literal["max", "min"]] = {}
    """Validation scores, `seconds` or searched keys. The first picks the best trial, and several
    give a Pareto front. Unset, the job's usual score."""
    references: list[Params] = []
    """Fixed trials that run right after the base job."""
    trials: PositiveInt | None = None
    """How many in all. Unset, 20 or as many as `hours` allows."""
    hours: float | None = Field(None, gt=0)
    """No trial starts after this much running time."""
    folds: int | None = Field(None, ge=2, le=100)
    """Scores each trial by cross-validation over the train and validation splits."""
    asha: bool = False
    """Stops the worse two thirds of trials a ninth of the way, and again after a third."""
    concurrent_trials: PositiveInt | None = None
    """Unset, as many as fit, up to 16."""
    refit: bool = True
    """Runs the best job on the whole train split, and scores it on the test split once."""

    @model_validator(mode="before")
    @classmethod
    def _gather_the_jobs_keys(cls, values: Any) -> Any:
        theirs = {k: v for k, v in values.items() if k not in cls.known_keys()}
        if not isinstance(inner := values.get("job") or {}, dict):
            return values  # its field refuses it
        shared = {key: value for key, value in inner.items() if key in Job.known_keys()}
        inner = {key: value for key, value in inner.items() if key not in shared}
        own = {key: value for key, value in values.items() if key not in theirs}
        return shared | own | {"job": merged(inner, theirs)}

    @model_validator(mode="after")
    def _check_the_search(self) -> Self:
        for key, space in self.search.items():
            if key in _NOT_SEARCHED:
                raise ValueError(f"{key} cannot be searched")
            for value in space.ends:
                self.trial_job({key: value})
        for params in self.references:
            self.trial_job(params)
        known = [
            *self.base.objective_names,
            SECONDS,
            *(k for k, s in self.search.items() if _is_numeric(s)),
        ]
        if not self.base.objective_names:
            raise ValueError(f"{self.of} has no validation score to search for")
        for name in self.goals.keys() - known:
            raise ValueError(f"unknown objective {name!r}. {suggestion(name, known)}")
        if self.asha and (len(self.goals) > 1 or self.goals.keys() - self.base.objective_names):
            raise ValueError("asha takes one objective, which is a validation score")
        if self.promote_as and not self.refit:
            raise ValueError("promote_as needs refit, since trials keep no model")
        return self

    def trial_values(self, params: Params) -> dict[str, Any]:
        shared = self.model_dump(include=set(Job.known_keys()), exclude={"promote_as"})
        values = WORKING_KINDS[self.of].trial_defaults | self.job | shared | {"kind": self.of}
        for key, value in params.items():
            values = with_value(values, key, value)
        return values

    def trial_job(self, params: Params) -> Job:
        return validated(self.trial_values(params), other_keys=self.known_keys())

    @cached_property
    def base(self) -> Job:
        return self.trial_job({})

    @property
    def goals(self) -> dict[str, Literal["max", "min"]]:
        return self.objectives or self.base.usual_objective()

    def all_params(self, params: Params) -> Params:
        """Every searched key's value in that trial's job."""
        job = self.trial_job(params)
        # A key that only other trials' models take still needs a valid value.
        unused = {k: c.picked_from(job.model_settings).flat()[k] for k, c in listed_keys().items()}
        values = unused | job.resolved()
        return {
            key: _as_choice(value_at(values, job.aliases.get(key, key)))
            for key in [*self.search, *params]
        }

    @cached_property
    def fixed_trials(self) -> list[Params]:
        """The base job, the references, and then the whole grid if there are trials enough."""
        fixed = [self.all_params(params) for params in [{}, *self.references]]
        return fixed + [point for point in self._grid if point not in fixed]

    @cached_property
    def _grid(self) -> list[Params]:
        values = [space.every_value or () for space in self.search.values()]
        if math.prod(map(len, values)) > min(self._most_trials, 10_000):
            return []
        return [dict(zip(self.search, row, strict=True)) for row in itertools.product(*values)]

    @property
    def _most_trials(self) -> float:
        return self.trials or (math.inf if self.hours else _DEFAULT_TRIALS)

    @property
    def planned_trials(self) -> int | None:
        """None when only time ends the sweep."""
        most = min(self._most_trials, len(self.fixed_trials) if self._grid else math.inf)
        return None if most == math.inf else int(most)

    def fold_datasets(self, dataset: Dataset) -> list[Dataset]:
        """What a trial may see, once for each fold. The test split is in none of them."""
        if self.folds is None:
            return [dataset.with_splits(dataset.table.split.replace("test", SEALED).to_numpy(str))]
        numbers = fold_numbers(dataset, self.folds, self.seed)
        return [
            dataset.with_splits(
                np.select([numbers < 0, numbers == fold], [SEALED, "validation"], "train")
            )
            for fold in range(self.folds)
        ]

    def inputs(self) -> list[str]:
        return self.base.inputs()

    def notes(self) -> list[str]:
        """Of the keys that no trial takes."""
        return [
            note for note in self.base.notes() if all(note in j.notes() for j in self._samples({}))
        ]

    def _samples(self, params: Params) -> list[Job]:
        """Jobs with every model that the search may reach."""
        ends = ({key: value} for key, space in self.search.items() for value in space.ends)
        return [self.trial_job(other | params) for other in ({}, *ends)]

    def check(self, dataset: Dataset) -> None:
        for key, space in self.search.items():
            if all(key in job.ignored_keys() for job in self._samples({key: space.ends[0]})):
                raise UserError(
                    f"{key} cannot be searched: no model of this job takes that setting."
                )
        for visible in self.fold_datasets(dataset):
            if not len(visible.labelled("validation")):
                raise UserError(
                    f"{dataset.title} has no validation labels to score on. Set folds=5."
                )
            self.base.check(visible)
        self.base.check_one_method()
        if self.refit:
            self.trial_job({"promote_as": self.promote_as}).check(dataset)

    def units(self, dataset: Dataset) -> list[Unit]:
        """Trials are made up as the sweep goes."""
        return []


def _as_choice(value: Any) -> Any:
    """A search spells a list of names as `a,b`, and a trial that matches one must not run twice."""
    return ",".join(value) if isinstance(value, list) and value else value


def _is_numeric(space: Range) -> bool:
    return all(type(value) in (int, float) for value in space.ends)
