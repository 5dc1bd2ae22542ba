"""Runs one trial: its job's units in line, on each fold."""

import math
import traceback
from collections.abc import Callable
from statistics import fmean

from defectfarm.errors import NoRoomError, StorageError, UserError
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Unit
from defectfarm.experiments.sweep.job import SECONDS, SweepJob
from defectfarm.experiments.sweep.records import Trial, TrialResult
from defectfarm.training.context import Milestone
from defectfarm.workspace.gpus import GpuError
from defectfarm.workspace.outages import waiting_out_outages
from defectfarm.workspace.runs import Run

RUNGS = (1 / 9, 1 / 3)
"""The shares of a trial after which ASHA may stop it."""
CLUSTER_FAULTS = (StorageError, GpuError, NoRoomError)
"""They are no fault of one trial, so they end the sweep."""

Execute = Callable[[JobRun, Unit, Milestone], None]
ReportRung = Callable[[float, TrialResult], None]
"""Takes the share that is done and the result so far. A stopped trial ends in it."""


@waiting_out_outages()
def run_trial(sweep: JobRun, trial: Trial, execute: Execute, report: ReportRung) -> TrialResult:
    """Whatever goes wrong in the trial becomes its result, unless it is the cluster."""
    try:
        return _scored(sweep, trial, execute, report)
    except CLUSTER_FAULTS:
        raise
    except Exception as error:
        traceback.print_exc()  # into the trial's log
        cause = str(error) if isinstance(error, UserError) else repr(error)
        return TrialResult(**trial.model_dump(), state="failed", error=cause)


def _scored(sweep: JobRun, trial: Trial, execute: Execute, report: ReportRung) -> TrialResult:
    settings = sweep.job
    assert isinstance(settings, SweepJob)
    job, steps = settings.trial_job(trial.params), []
    for fold, visible in enumerate(settings.fold_datasets(sweep.dataset)):
        job.check(visible)
        run = Run(trial.scratch(sweep.run) / f"fold{fold}")
        work = JobRun(run, job, visible, trial_progress=sweep.progress(trial.name))
        steps += [(work, unit) for unit in job.units(visible)]
    repeats: list[dict[str, float]] = []
    rungs, seconds = list(RUNGS) if settings.asha else [], 0.0

    def so_far(repeats: list[dict[str, float]], state: str) -> TrialResult:
        shared = [name for name in repeats[0] if all(name in repeat for repeat in repeats)]
        scores = {name: fmean(repeat[name] for repeat in repeats) for name in shared}
        scores |= {key: trial.params[key] for key in settings.goals if key in trial.params}
        scores[SECONDS] = seconds
        for name in settings.goals:
            if not math.isfinite(scores.get(name, math.nan)):
                raise UserError(f"The objective {name} is {scores.get(name, 'missing')}.")
        values = {"state": state, "seconds": seconds, "scores": _finite(scores)}
        return TrialResult.model_validate(
            trial.model_dump() | values | {"repeats": [*map(_finite, repeats)]}
        )

    def pass_rungs(share: float, scores: Callable[[], list[dict[str, float]]]) -> None:
        if rungs and rungs[0] <= share + 1e-9 < 1:
            rungs[:] = [rung for rung in rungs if rung > share + 1e-9]
            report(share, so_far(scores(), "pruned"))

    def within_a_unit(share: float, scores: Callable[[], dict[str, float]]) -> None:
        if len(steps) == 1:  # several are judged as they end, on whole results
            pass_rungs(share, lambda: [scores()])

    for done, (work, unit) in enumerate(steps, 1):
        execute(work, unit, within_a_unit)
        record = work.run.unit(unit.name)
        seconds += record.seconds
        if record.validation:
            repeats.append(record.validation)
            pass_rungs(done / len(steps), lambda: repeats)
    if not repeats:
        raise UserError("The trial gave no validation score.")
    return so_far(repeats, "complete")


def _finite(scores: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if math.isfinite(value)}
