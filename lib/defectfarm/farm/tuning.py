"""Runs a sweep's trials on Ray Tune. Tune only executes: the workspace holds the sweep's state."""

import gc
import io
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from defectfarm.errors import UserError
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Unit
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.experiments.sweep.records import Trial, TrialResult
from defectfarm.experiments.sweep.search import Search
from defectfarm.experiments.sweep.trial import CLUSTER_FAULTS, RUNGS, run_trial
from defectfarm.farm.actors import RETRIES
from defectfarm.farm.demand import Demand
from defectfarm.farm.resources import Allocation
from defectfarm.farm.startup import environment
from defectfarm.training.context import Milestone
from defectfarm.workspace.logs import output_kept

_TICKS = 27
# Tune keeps every trial in memory and goes through them all at each step.
_TRIALS_A_TUNER = 500
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or an interrupted sweep would return as if it had ended
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
}


class _OptunaSearcher(Searcher):
    """Tune's own OptunaSearch would tell Optuna that a stopped trial was complete."""

    def __init__(self, search: Search, demand: Demand) -> None:
        super().__init__()
        self._search, self._demand, self._at_once = search, demand, 1
        self._running: dict[str, Trial] = {}
        self.fault: UserError | None = None

    def set_search_properties(self, *arguments: Any, **options: Any) -> bool:
        return True

    def follow_the_cluster(self, is_working: bool) -> None:
        trials = len(self._running) if self._search.is_over else _TRIALS_A_TUNER
        self._at_once = self._demand.teams(trials, is_working)

    def suggest(self, trial_id: str) -> Any:
        with self._keeping_faults():
            if not self.fault and not self._search.is_over:
                if len(self._running) >= self._at_once:
                    return None  # chosen once it has a place, a trial knows of more results
                trial = self._running[trial_id] = self._search.ask()
                return {"trial": trial.number, **trial.params}
        return Searcher.FINISHED

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial = self._running.pop(trial_id)
        with self._keeping_faults():
            if error or not result:
                cause = f"Its worker died {RETRIES + 1} times, perhaps out of memory. See logs/."
                self._search.tell(TrialResult(**trial.model_dump(), state="failed", error=cause))
            elif "fault" in result:
                kinds = {kind.__name__: kind for kind in CLUSTER_FAULTS}
                raise kinds[result["fault"]](result["message"])
            else:
                self._search.tell(TrialResult.model_validate_json(result["result"]))

    @contextmanager
    def _keeping_faults(self) -> Iterator[None]:
        """Tune would blame the trial. Instead no more start, and the fault is raised at the end."""
        try:
            yield
        except UserError as fault:
            self.fault = self.fault or fault

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher, for a way of resuming that is not used here."""
        return {}


class _FollowTheCluster(tune.Callback):
    def __init__(self, searcher: _OptunaSearcher) -> None:
        self._searcher = searcher

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._searcher.follow_the_cluster(any(trial.status == "RUNNING" for trial in trials))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._searcher.follow_the_cluster(is_working=True)  # a short trial may fit in one step


def run_on_tune(work: JobRun, allocation: Allocation) -> None:
    job = work.job
    assert isinstance(job, SweepJob)
    for chatty in ("ray.tune", "ray.air"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    search = Search(job, work.run)
    scheduler = ASHAScheduler(
        time_attr="tick",
        metric="objective",
        mode=next(iter(job.goals.values())),
        max_t=_TICKS - 1,
        grace_period=round(RUNGS[0] * _TICKS),
        reduction_factor=3,
        stop_last_trials=False,
    )
    with Demand(allocation) as demand:
        while not search.is_over:
            searcher = _OptunaSearcher(search, demand)
            _fit(work, allocation, searcher, scheduler if job.asha else None)
            if searcher.fault:
                raise searcher.fault
            gc.collect()  # Tune's trials refer to each other


def _fit(
    work: JobRun, allocation: Allocation, searcher: _OptunaSearcher, scheduler: ASHAScheduler | None
) -> None:
    # A trial that drives Ray Train takes no CPU, or its workers might never find room.
    resources = {"memory": 1e6} if allocation.team > 1 else allocation.resources()
    trainable = tune.with_parameters(_trial, work=work, allocation=allocation)
    with (
        environment(**_TUNE_SETTINGS),
        redirect_stdout(io.StringIO()),  # Tune prints tables even when it is asked to be silent
        tempfile.TemporaryDirectory() as scratch,  # in the workspace, an outage would stop Tune
    ):
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=_TRIALS_A_TUNER,
                max_concurrent_trials=allocation.most_teams,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=work.run.id,
                storage_path=scratch,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[_FollowTheCluster(searcher)],
                verbose=0,
            ),
        ).fit()


def _trial(config: dict[str, Any], work: JobRun, allocation: Allocation) -> None:
    job = work.job
    assert isinstance(job, SweepJob)

    def execute(part: JobRun, unit: Unit, milestone: Milestone) -> None:
        if allocation.team == 1:
            part.execute(unit, allocation.device(), milestone=milestone)
        elif not part.run.is_finished(unit.name):
            from defectfarm.farm.trainers import run_on_train  # Ray Train is slow to import

            run_on_train(part, [unit], allocation)

    def report(share: float, so_far: TrialResult) -> None:
        objective = so_far.scores[next(iter(job.goals))]
        tune.report(_metrics(so_far) | {"tick": round(share * _TICKS), "objective": objective})

    params = dict(config)
    trial = Trial(number=params.pop("trial"), params=params)
    try:
        with output_kept(work.logs, trial.name):
            result = run_trial(work, trial, execute, report)
    except CLUSTER_FAULTS as error:
        tune.report({"fault": type(error).__name__, "message": str(error), "done": True})
    else:
        tune.report(_metrics(result) | {"done": True})


def _metrics(result: TrialResult) -> dict[str, Any]:
    """The scores are for Ray's dashboard, and the whole result is for the searcher."""
    return result.scores | {"result": result.model_dump_json()}
