"""Running jobs, and getting their results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, overload

from defectfarm import results
from defectfarm.workspace.outputs import output_path

JobSource = Path | str | Mapping[str, Any] | None


@overload
def run(
    job: JobSource = None,
    *overrides: str,
    resume: str | None = None,
    dry_run: Literal[False] = False,
    **settings: Any,
) -> results.RunResult: ...


@overload
def run(
    job: JobSource = None,
    *overrides: str,
    resume: str | None = None,
    dry_run: bool,
    **settings: Any,
) -> results.RunResult | results.DryRun: ...


def run(
    job: JobSource = None,
    *overrides: str,
    resume: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> results.RunResult | results.DryRun:
    """Runs a job file, a shipped job by its name, a mapping, or the keyword settings alone.

    Overrides look like `"filter.eps=5"`, and settings like `epochs=2` or `filter={"eps": 5}`.
    `resume` goes on with that run, whose own job is used if `job` is None.
    """
    from defectfarm.errors import UserError
    from defectfarm.experiments.loading import load_job
    from defectfarm.workspace.runs import Run

    earlier = Run.open(resume) if resume else None
    if job is None and earlier is None and not settings:
        raise UserError("Name a job file, or a run to go on with as --resume RUN.")
    base = job or {}
    if earlier and job is None:
        from defectfarm.experiments.stored_runs import stored_job

        base = stored_job(earlier)
    loaded = load_job(base, overrides, settings)
    from defectfarm.farm.runner import run_job

    result = run_job(loaded, earlier, dry_run)
    return results.DryRun(result) if dry_run else results.RunResult(result)


def jobs(out: Path | str | None = None) -> results.Jobs:
    """The shipped jobs. With `out`, they are copied into that folder to edit."""
    from defectfarm.shipped import copy_jobs, shipped_jobs

    if out:
        copy_jobs(output_path(out))
    headings = {
        name: file.read_text("utf-8").partition("\n")[0] for name, file in shipped_jobs().items()
    }
    return results.Jobs(
        jobs=[{"job": name, "does": text.lstrip("# ")} for name, text in headings.items()]
    )


def report(run: str) -> results.ReportResult:
    """A run's report, as `html` and as its place. An unfinished sweep's is drawn now."""
    from defectfarm.workspace.runs import Run

    found = Run.open(run)
    file, status = found.folder / "report.html", found.state().status
    if status != "finished":
        from defectfarm.experiments.stored_runs import report_file  # it needs torch

        file = report_file(found)
    return results.ReportResult(report=str(file), status=status, html=file.read_bytes().decode())


def fetch(run: str, *parts: str, out: Path | str) -> results.Fetched:
    """Copies a run's tables, report and job into an empty folder.

    `parts` names other files or folders of the run instead, such as `logs` or `units/seed0`.
    """
    from defectfarm.workspace.runs import Run

    return results.Fetched(out=str(out), files=Run.open(run).copy_to(output_path(out), parts))
