"""A sweep's best trial, table, study and report."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna.storages.journal import JournalFileBackend, JournalStorage

from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.sweep import records
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.experiments.sweep.records import TrialResult
from defectfarm.experiments.sweep.search import importance, study_of
from defectfarm.experiments.sweep.verdict import SweepResults
from defectfarm.reports.page import Report
from defectfarm.reports.sweep import TrialTable
from defectfarm.workspace.runs import Run


def ranked(job: SweepJob, results: list[TrialResult]) -> list[TrialResult]:
    """Complete trials, best first. Later objectives break ties, and then the earlier trial wins."""
    complete = (result for result in results if result.state == "complete")
    return sorted(complete, key=lambda result: result.badness(job.goals))


def best_trial(job: SweepJob, run: Run) -> TrialResult:
    results = records.results(run)
    if not (complete := ranked(job, results)):
        raise UserError(f"No trial of {run.id} succeeded. The first: {results[0].error}")
    return complete[0]


def refit_name(run: Run, best: TrialResult) -> str:
    """A best trial is refitted once, however often the sweep is extended."""
    return f"{run.id}-{best.name}"


def summarise(job: SweepJob, run: Run, dataset: Dataset) -> Report:
    """Also of a sweep that is not finished, which writes no table and says what it is."""
    results = records.results(run)
    best_first = ranked(job, results)
    ranks = {result.number: rank for rank, result in enumerate(best_first, 1)}
    rows = [
        result.model_dump(include={"number", "state", "error"})
        | {"rank": ranks.get(result.number)}
        | result.scores
        | result.params
        for result in results
    ]
    trials = pd.DataFrame(rows, columns=None if rows else ["number", "state", "rank"])
    with _stored_study(job, run, results) as study:
        front = [trial.user_attrs["number"] for trial in study.best_trials]
        shares = importance(study)
    trials["on_front"] = trials.number.isin(front)

    whole = (run.folder / "best.yaml").exists()
    refit = None
    if whole:
        mixed = [key for key in trials if trials[key].dropna().map(type).nunique() > 1]
        (run.folder / "trials.parquet").write_table(trials.astype(dict.fromkeys(mixed, str)))
        refit = Run(run.folder.parent / refit_name(run, best_first[0])) if job.refit else None
    goal = next(iter(job.goals))
    table = TrialTable(
        trials=trials,
        repeats={result.number: _repeats(result, goal) for result in results},
        goals=dict(job.goals),
        keys=list(job.search),
        logarithmic=[key for key, space in job.search.items() if space.log],
        importance=shares,
    )
    status, baseline = None if whole else run.state().status, _baseline(job, dataset)
    found = SweepResults(table, len(job.references), status, job.planned_trials, refit, baseline)
    verdict, metrics = found.verdict_and_metrics()
    sections = [*(table.sections(metrics.get("elbow")) if ranks else ()), *table.failures()]
    return Report(f"A sweep of {job.of} on {dataset.title}", verdict, sections, metrics)


def _repeats(result: TrialResult, goal: str) -> list[float]:
    return [repeat[goal] for repeat in result.repeats if goal in repeat]


def _baseline(job: SweepJob, dataset: Dataset) -> list[str]:
    """On the images that score the trials. A sweep of generators classifies nothing."""
    if "accuracy" not in job.base.objective_names:
        return []
    rows = np.concatenate(
        [visible.labelled("validation") for visible in job.fold_datasets(dataset)]
    )
    return job.base.baseline(dataset, rows).sentences("validation")


@contextmanager
def _stored_study(job: SweepJob, run: Run, results: list[TrialResult]) -> Iterator[optuna.Study]:
    """As a journal file, which optuna-dashboard opens."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "study.log"
        yield study_of(job, run, results, storage=JournalStorage(JournalFileBackend(str(path))))
        (run.folder / path.name).write_bytes(path.read_bytes())
