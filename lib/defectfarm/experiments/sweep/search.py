"""Optuna's part in a sweep: it decides each next trial, and says which parameters matter."""

import time
import warnings

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.importance import MeanDecreaseImpurityImportanceEvaluator, get_param_importances
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from defectfarm.errors import UserError
from defectfarm.experiments.sweep import records
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.experiments.sweep.records import Trial, TrialResult
from defectfarm.experiments.sweep.space import Range
from defectfarm.workspace.runs import Run

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_DIRECTIONS = {"max": StudyDirection.MAXIMIZE, "min": StudyDirection.MINIMIZE}
_HOPELESS_AFTER = 20
# Each suggestion reads the whole study, so a long sweep's holds only its best and latest trials.
_MOST_KNOWN = 400
_BEST_KEPT = 100
_LATEST_KEPT = 200


class Search:
    def __init__(self, job: SweepJob, run: Run) -> None:
        self._job, self._run = job, run
        done, self._interrupted = records.results(run), records.unfinished(run)
        started = [*done, *self._interrupted]
        self._next = 1 + max((trial.number for trial in started), default=-1)
        self._fixed = [p for p in job.fixed_trials if all(p != t.params for t in started)]
        self._began = time.monotonic() - max((result.clock for result in done), default=0)
        self._known: list[TrialResult] = []
        for result in done:
            self._known = _worth_knowing(job, [*self._known, result])
        self._begin_study()
        self._failures_in_a_row = 0

    def _begin_study(self) -> None:
        # A new seed each time, or the first suggestions would come again.
        sampler = optuna.samplers.TPESampler(seed=self._job.seed + self._next)
        self._study = study_of(self._job, self._run, self._known, sampler=sampler)
        self._asked: dict[int, optuna.Trial] = {}

    @property
    def is_over(self) -> bool:
        """No more trials will start."""
        job = self._job
        counted = job.planned_trials is not None and self._next >= job.planned_trials
        late = job.hours is not None and time.monotonic() - self._began > 3600 * job.hours
        return not self._interrupted and (counted or (late and self._next > 0))

    def ask(self) -> Trial:
        if self._interrupted:
            return self._interrupted.pop(0)
        if self._fixed:
            params = self._fixed.pop(0)
        else:
            self._asked[self._next] = self._study.ask(_distributions(self._job))
            params = self._asked[self._next].params
        trial = Trial(number=self._next, params=params)
        trial.begin(self._run)
        self._next += 1
        return trial

    def tell(self, result: TrialResult) -> None:
        result.clock = time.monotonic() - self._began
        result.finish(self._run)
        frozen = _frozen(self._job, result)
        known = [*self._known, result]
        self._known = _worth_knowing(self._job, known)
        if len(self._known) < len(known):
            self._begin_study()
        elif asked := self._asked.pop(result.number, None):
            self._study.tell(asked, frozen.values, frozen.state)
        else:
            self._study.add_trial(frozen)
        self._failures_in_a_row = self._failures_in_a_row + 1 if result.error else 0
        if self._failures_in_a_row >= _HOPELESS_AFTER:
            raise UserError(f"{_HOPELESS_AFTER} trials in a row failed. The last: {result.error}")


def _worth_knowing(job: SweepJob, results: list[TrialResult]) -> list[TrialResult]:
    """The best are those that the fewest others beat, which suits one objective or several."""
    if len(results) <= _MOST_KNOWN:
        return results
    complete = [result for result in results if result.state == "complete"]
    badness = np.array([result.badness(job.goals) for result in complete])
    beaten = [((badness <= one).all(1) & (badness < one).any(1)).sum() for one in badness]
    best = [complete[place] for place in np.argsort(beaten, kind="stable")[:_BEST_KEPT]]
    kept = {result.number for result in [*best, *results[-_LATEST_KEPT:]]}
    return [result for result in results if result.number in kept]


def study_of(
    job: SweepJob,
    run: Run,
    results: list[TrialResult],
    sampler: optuna.samplers.BaseSampler | None = None,
    storage: optuna.storages.BaseStorage | None = None,
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    directions = [_DIRECTIONS[way] for way in job.goals.values()]
    study = optuna.create_study(
        storage=storage, sampler=sampler, study_name=run.id, directions=directions
    )
    with warnings.catch_warnings(action="ignore"):  # still called experimental
        study.set_metric_names(list(job.goals))
    study.add_trials(_frozen(job, result) for result in results)
    return study


def _distributions(job: SweepJob) -> dict[str, BaseDistribution]:
    return {key: _distribution(space) for key, space in job.search.items()}


def _distribution(space: Range) -> BaseDistribution:
    if space.choice:
        return CategoricalDistribution(space.choice)
    low, high = space.ends
    return (
        IntDistribution(low, high)
        if space.integer
        else FloatDistribution(low, high, bool(space.log))
    )


def _frozen(job: SweepJob, result: TrialResult) -> FrozenTrial:
    """A fixed trial's value may lie outside its range, where Optuna cannot hold it."""
    inside = [key for key, space in job.search.items() if space.holds(result.params[key])]
    complete = result.state == "complete"
    return optuna.trial.create_trial(
        state=_STATES[result.state],
        values=[result.scores[name] for name in job.goals] if complete else None,
        params={key: result.params[key] for key in inside},
        distributions={key: _distribution(job.search[key]) for key in inside},
        user_attrs=result.model_dump(include={"number", "params", "error"}, exclude_none=True),
    )


def importance(study: optuna.Study) -> dict[str, float]:
    """Shares of the score's variance, by a random forest. Empty where trials are too few to tell.

    Optuna's default asks only what sets the very best trials apart, and so overlooks a parameter
    whose good value the search has settled on.
    """
    complete = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    keys = sorted({key for trial in complete for key in trial.params})
    usable = [trial for trial in complete if len(trial.params) == len(keys)]
    if len(keys) < 2 or len(usable) < 2 * len(keys) + 2 or len({t.values[0] for t in usable}) < 2:
        return {}
    return get_param_importances(
        study,
        evaluator=MeanDecreaseImpurityImportanceEvaluator(seed=0),
        params=keys,
        target=lambda trial: trial.values[0],
    )
