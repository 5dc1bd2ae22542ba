"""Works on a stored run: goes on with it, or rebuilds its tables and report."""

import time
from collections.abc import Sequence
from typing import Any

from defectfarm.data.store.cropping import crop_side
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Job
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.reports.page import Report
from defectfarm.settings import differences
from defectfarm.workspace.runs import Run, RunState
from defectfarm.workspace.storage import Location

_PARTIAL = "partial-report.html"
_REBUILT = ("report.html", _PARTIAL, "best.yaml", "trials.parquet")


def stored_work(run: Run, overrides: Sequence[str] = ()) -> JobRun:
    record = run.record()
    dataset = Dataset.open(record.dataset, record.dataset_version)
    return JobRun(run, load_job(stored_job(run), overrides), dataset)


def stored_job(run: Run) -> dict[str, Any]:
    """A run of format 1 chose no crop, student or aspect, and must go on as it began."""
    record = run.record()
    job, kind = dict(record.job), record.job.get("of", record.kind)
    if record.format == 1 and kind in ("train", "distil", "simulate"):
        if job.get("crop") == "auto":
            dataset = Dataset.open(record.dataset, record.dataset_version)
            job["crop"] = crop_side("auto", dataset.table, dataset.record.border) or "frame"
        if kind == "distil":
            job["student"] = "compact"
    if (
        record.format == 1
        and kind == "compare"
        and "default" in job.get("job", job).get("recognisers", ["default"])
    ):
        job["aspect"] = 1
    return job


def resumable(run: Run, job: Job) -> JobRun:
    """Changes nothing. It waits for the last driver's heartbeat to show that it has gone."""
    record, stored = run.record(), stored_work(run)
    before, after = (
        {key: value for key, value in one.resolved().items() if key not in job.free_on_resume}
        for one in (stored.job, job)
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
    return JobRun(run, job, stored.dataset)


def reopen(work: JobRun) -> None:
    """Until it finishes again, nothing is left that could pass for its whole result."""
    work.run.set_state(RunState(status="running"))
    for name in _REBUILT:
        (work.run.folder / name).delete()
    work.store_job(work.run.record())


def write_report(work: JobRun, name: str = "report.html") -> Report:
    run, record, dataset = work.run, work.run.record(), work.dataset
    if isinstance(work.job, SweepJob):
        from defectfarm.experiments.sweep.summary import summarise  # Optuna is slow to import

        report = summarise(work.job, run, dataset)
    else:
        report = work.job.summarise(run, dataset)
    units = run.finished_units()
    facts = {
        "Run": run.id,
        "Started": f"{record.created:%Y-%m-%d %H:%M} UTC",
        "Data set": f"{dataset.title}, version {record.dataset_version}",
        "Seeds": f"{work.job.seeds}, from {work.job.seed}",
        "Units of work": f"{len(units)}, {sum(unit.seconds for unit in units):,.0f} s in all",
        "Code": ", ".join(f"{name} {version}" for name, version in record.code.items()),
    }
    job = (run.folder / "job.yaml").read_bytes().decode()
    html = report.html(facts, job, dataset.record.synthetic)
    (run.folder / name).write_bytes(html.encode())
    if name != _PARTIAL:
        (run.folder / _PARTIAL).delete()
    return report


def report_file(run: Run) -> Location:
    """An unfinished sweep's is drawn now."""
    if (status := run.state().status) == "finished":
        return run.folder / "report.html"
    if run.record().kind != "sweep":
        raise UserError(f"The run {run.id} has no report: its status is {status}.")
    write_report(stored_work(run), _PARTIAL)
    return run.folder / _PARTIAL
