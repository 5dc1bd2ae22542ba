"""What is checked on the cluster before any work starts, and the dry run."""

import math
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from defectfarm.data.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.estimate import Estimate, estimate
from defectfarm.experiments.job import Job
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.farm.actors import fetch
from defectfarm.farm.resources import Allocation, allocate, autoscaler_nodes, present_nodes
from defectfarm.workspace.storage import home, unique_stamp

_MOST_TRIALS_AT_ONCE = 16  # more would each be chosen knowing too little of the others


def preflight(job: Job, dataset: Dataset) -> Allocation:
    nodes = present_nodes(), autoscaler_nodes()
    if isinstance(job, SweepJob):
        at_once = job.concurrent_trials or _MOST_TRIALS_AT_ONCE
        allocation = allocate(job.base, min(at_once, job.planned_trials or at_once), *nodes)
    else:
        allocation = allocate(job, math.ceil(len(job.units(dataset)) / job.side_by_side()), *nodes)
    _check_that_nodes_share_the_workspace()
    return allocation


def _check_that_nodes_share_the_workspace() -> None:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(nodes) < 2:
        return
    marker = home() / f".shared-{unique_stamp()}"
    marker.write_bytes(b"")
    look = ray.remote(num_cpus=0)(lambda: marker.exists())
    try:
        pinned = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
        seen = fetch([look.options(scheduling_strategy=pin).remote() for pin in pinned])
    finally:
        marker.delete()
    if blind := [node["NodeName"] for node, sees in zip(nodes, seen, strict=True) if not sees]:
        raise UserError(
            f"{len(blind)} of {len(nodes)} nodes cannot see the workspace {home()}, among them "
            f"{blind[0]}. Set DEFECTFARM_HOME to a shared folder or an s3:// address."
        )


def dry_run(job: Job, dataset: Dataset, allocation: Allocation) -> dict[str, Any]:
    sweep = job if isinstance(job, SweepJob) else None
    working, view = (sweep.base, sweep.views(dataset)[0]) if sweep else (job, dataset)
    found, timed_on = _estimate_on_a_worker(working, view, allocation)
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
        "waits_for_autoscaler": allocation.waits_for_nodes,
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
