"""Takes a job from its checks to its report."""

from functools import partial
from typing import Any

from defectfarm.data.demo import open_or_generate
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Job
from defectfarm.experiments.stored_runs import reopen, resumable, write_report
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.farm.actors import run_on_actors
from defectfarm.farm.autoscaler import has_autoscaler
from defectfarm.farm.dry_run import dry_run
from defectfarm.farm.ending import on_a_node_with_cpus
from defectfarm.farm.monitor import monitored
from defectfarm.farm.preflight import preflight
from defectfarm.farm.resources import Allocation
from defectfarm.farm.startup import ray_session
from defectfarm.registry.bundles import Bundle
from defectfarm.settings import to_yaml
from defectfarm.workspace.outages import waiting_out_outages
from defectfarm.workspace.outputs import say
from defectfarm.workspace.runs import Run, RunState


def run_job(
    job: Job, resume: Run | None = None, only_check: bool = False, refit_as: str | None = None
) -> dict[str, Any]:
    """`refit_as` names the run that ends a sweep. The sweep promotes that run's model itself."""
    work = resumable(resume, job) if resume else None
    dataset = work.dataset if work else open_or_generate(job.dataset)
    if not work:  # a run's own results, such as its new data set, would fail these checks
        job.check(dataset)
    for note in job.notes():
        say(note)
    with ray_session():
        allocation = preflight(job, dataset, only_check)
        if only_check:
            return dry_run(job, dataset, allocation)
        if work:
            reopen(work)
        work = work or JobRun.create(job, dataset, refit_as)
        growth = ", and more as nodes arrive" if _may_grow(allocation) else ""
        say(f"Run {work.run.id} on {dataset.title}: {allocation}{growth}.")
        planned = job.planned_trials if isinstance(job, SweepJob) else len(job.units(dataset))
        with monitored(work.run, planned, len(work.stages()) < 2), waiting_out_outages():
            _execute(work, allocation)
            state = on_a_node_with_cpus(partial(_reported, work), job.wait_minutes)
        with waiting_out_outages():
            work.run.set_state(state)
            promoted = {} if refit_as else _promoted(work.run, job)
    return {
        "run": work.run.id,
        "path": str(work.run.folder),
        "report": str(work.run.folder / "report.html"),
        "verdict": state.verdict,
        "metrics": state.metrics,
        "notes": job.notes(),
        **promoted,
    }


def _may_grow(allocation: Allocation) -> bool:
    return allocation.most_teams > allocation.teams and has_autoscaler()


def _reported(work: JobRun) -> RunState:
    report = write_report(work)
    return RunState(status="finished", metrics=report.metrics, verdict=report.verdict)


def _execute(work: JobRun, allocation: Allocation) -> None:
    """Ray Train and Tune are slow to import, so each is loaded only for its own jobs."""
    if isinstance(work.job, SweepJob):
        from defectfarm.farm.tuning import run_on_tune

        run_on_tune(work, allocation)
        _refit(work.job, work.run)
    for stage in work.stages():
        if allocation.team > 1:
            from defectfarm.farm.trainers import run_on_train

            run_on_train(work, stage, allocation)
        else:
            run_on_actors(work, stage, allocation)


def _refit(sweep: SweepJob, run: Run) -> None:
    from defectfarm.experiments.sweep.summary import best_trial, refit_name

    best = best_trial(sweep, run)
    job, refit = sweep.trial_job(best.params), Run(run.folder.parent / refit_name(run, best))
    started = (refit.folder / "run.json").exists()
    if sweep.refit and not (started and refit.state().status == "finished"):
        # With the name, since a comparison then trains its detector on every defect.
        promoting = sweep.trial_job(best.params | {"promote_as": sweep.promote_as})
        run_job(promoting, refit if started else None, refit_as=refit.id)
    (run.folder / "best.yaml").write_bytes(to_yaml(job.resolved()))


def _promoted(run: Run, job: Job) -> dict[str, Any]:
    """Resuming a finished run does not promote the same model again."""
    if (name := job.promote_as) is None:
        return {}
    from defectfarm.registry.gate import RefusedError
    from defectfarm.registry.history import Change
    from defectfarm.registry.promotion import promote

    current = Bundle.open(name) if name in Bundle.names() else None
    if not current or current.record.origin.run != run.with_the_models().id:
        say(f"Exporting and calibrating the model, to promote it as {name}.")
        change = Change.of("run", reason=f"The job of {run.id} asked for it with promote_as.")
        promotion = partial(promote, run, name, change, precision=job.review_precision)
        try:
            current, _ = on_a_node_with_cpus(promotion, job.wait_minutes)
        except RefusedError as refusal:  # the run itself went well
            return {"not_promoted": str(refusal)}
    described = current.describe()
    model = {"name": name, "version": current.record.version}
    told = {key: described[key] for key in ("scored", "speed")}
    return {"model": model, **told, "review": described["summary"]}
