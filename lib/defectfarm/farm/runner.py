"""Takes a job from its checks to its report."""

from typing import Any

from defectfarm.data.generated import open_or_generate
from defectfarm.experiments.execution import Assignment
from defectfarm.experiments.job import Job, Unit
from defectfarm.experiments.summary import write_report
from defectfarm.farm.actors import run_on_actors
from defectfarm.farm.monitor import monitored, say
from defectfarm.farm.resources import Allocation, allocate, autoscaler_nodes, present_nodes
from defectfarm.farm.startup import ray_session
from defectfarm.workspace.runs import State


def run_job(job: Job) -> dict[str, Any]:
    dataset = open_or_generate(job.dataset)
    job.check(dataset)
    units = len(job.units(dataset))
    with ray_session():
        allocation = allocate(job, units, present_nodes(), autoscaler_nodes())
        work = Assignment.create(job, dataset)
        say(f"Run {work.run.id} on {dataset.title}: {allocation}.")
        if allocation.waits_for_nodes:
            say("The cluster has too few nodes for that now. Waiting for its autoscaler.")
        with monitored(work.run, units):
            for stage in work.stages():
                _execute(work, stage, allocation)
            report = write_report(work)
    work.run.set_state(State(status="finished", metrics=report.metrics))
    result = {
        "run": work.run.id,
        "path": str(work.run.folder),
        "report": str(work.run.folder / "report.html"),
        "verdict": report.verdict,
        "metrics": report.metrics,
    }
    if job.promote_as:
        from defectfarm.registry.promotion import promote

        bundle = promote(work.run, job.promote_as).record
        result["model"] = {"name": bundle.name, "version": bundle.version}
    return result


def _execute(work: Assignment, units: list[Unit], allocation: Allocation) -> None:
    if work.job.executor == "train":
        from defectfarm.farm.trainers import run_on_train  # Ray Train is slow to import

        run_on_train(work, units, allocation)
    else:
        run_on_actors(work, units, allocation)
