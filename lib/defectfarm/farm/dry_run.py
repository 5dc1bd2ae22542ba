"""Says what a job would use and how long it would take, without starting it."""

import math
from typing import Any

import ray
import torch

from defectfarm.data.store.datasets import Dataset
from defectfarm.experiments.estimate import Estimate, estimate
from defectfarm.experiments.job import Job
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.farm.actors import fetch
from defectfarm.farm.resources import Allocation, present_nodes


def dry_run(job: Job, dataset: Dataset, allocation: Allocation) -> dict[str, Any]:
    sweep = job if isinstance(job, SweepJob) else None
    working, visible = (sweep.base, sweep.fold_datasets(dataset)[0]) if sweep else (job, dataset)
    found, timed_on = _estimate_on_a_worker(working, visible, allocation)
    seconds, units = found.seconds / allocation.team, len(job.units(dataset))
    if sweep:
        trial = seconds * (sweep.folds or 1)
        rounds = (
            math.ceil(sweep.planned_trials / allocation.teams) if sweep.planned_trials else math.inf
        )
        seconds = (
            min(rounds * trial, 3600 * (sweep.hours or math.inf) + trial) + seconds * sweep.refit
        )
    else:
        seconds *= math.ceil(units / allocation.teams) / units
    bound = "at least" if found.is_lower_bound else "about"
    span = f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{math.ceil(seconds / 60)} min"
    return {
        "dataset": dataset.title,
        **({"trials": sweep.planned_trials} if sweep else {"units": units}),
        "workers": str(allocation),
        "waits_for_autoscaler": not allocation.teams_on(present_nodes()),
        "estimated_seconds": round(seconds),
        "estimate": f"{bound} {span}, timed on {timed_on}",
    }


def _estimate_on_a_worker(
    job: Job, dataset: Dataset, allocation: Allocation
) -> tuple[Estimate, str]:
    """A dry run neither waits for room nor makes an autoscaler buy a node."""
    free = ray.available_resources()
    if any(free.get(name, 0) < amount for name, amount in allocation.resources().items()):
        return estimate(job, dataset, torch.device("cpu")), "the driver's CPU, as no worker is free"
    task = ray.remote(lambda: estimate(job, dataset, allocation.device()))
    sized = task.options(num_cpus=allocation.cpus, num_gpus=allocation.gpus)
    return fetch(sized.remote()), "a worker"
