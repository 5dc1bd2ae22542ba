"""Goes on with a run, if its job and its data are still the same."""

import time
from collections.abc import Sequence

from defectfarm.data.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.execution import Assignment
from defectfarm.experiments.job import Job
from defectfarm.experiments.loading import load_job
from defectfarm.settings import differences
from defectfarm.workspace.runs import Run, State

_REBUILT = ("report.html", "best.yaml", "trials.parquet")


def stored_work(run: Run, overrides: Sequence[str] = ()) -> Assignment:
    record = run.record()
    dataset = Dataset.open(record.dataset, record.dataset_version)
    return Assignment(run, load_job(record.job, overrides), dataset)


def resumable(run: Run, job: Job) -> Assignment:
    """Changes nothing. It waits for the last driver's heartbeat to show that it has gone."""
    record, stored = run.record(), stored_work(run)
    before, after = (
        j.model_dump(mode="json", exclude=job.free_on_resume) for j in (stored.job, job)
    )
    if changes := differences(before, after):
        raise UserError(
            f"{run.id} cannot go on with a changed job: {'; '.join(changes[:5])}. Start a new run."
        )
    for name, version in record.inputs.items():
        Dataset.open(name, version)
    beat = run.state().created
    while (state := run.state()).status == "running":
        if state.created != beat:
            raise UserError(f"{run.id} is still running.")
        time.sleep(0.5)
    return Assignment(run, job, stored.dataset)


def reopen(work: Assignment) -> None:
    """Until it finishes again, nothing is left that could pass for its whole result."""
    work.run.set_state(State(status="running"))
    for name in _REBUILT:
        (work.run.folder / name).delete()
    work.store_job(work.run.record())
