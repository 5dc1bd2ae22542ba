"""What is checked on the cluster before any work starts."""

import math

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.experiments.job import Job
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.farm.actors import fetch
from defectfarm.farm.autoscaler import has_autoscaler
from defectfarm.farm.demand import room_for_a_team
from defectfarm.farm.resources import Allocation, allocate, gpus_would_come, present_nodes
from defectfarm.workspace.storage import home, unique_stamp

_MOST_TRIALS_AT_ONCE = 16  # more would each be chosen knowing too little of the others


def preflight(job: Job, dataset: Dataset, only_check: bool = False) -> Allocation:
    """Returns once there is room to begin. With `only_check`, it neither waits nor adds a node."""
    if isinstance(job, SweepJob):
        at_once = job.concurrent_trials or _MOST_TRIALS_AT_ONCE
        units = min(at_once, job.planned_trials or at_once)
        job = job.base
    else:
        units = math.ceil(len(job.units(dataset)) / job.side_by_side())
    can_grow = has_autoscaler()
    is_open = can_grow and not only_check and job.gpus_per_worker is None
    gpus_come = is_open and gpus_would_come(job.cpus_per_worker)
    allocation = allocate(job, units, present_nodes(), can_grow, gpus_come)
    if not only_check:
        with room_for_a_team(allocation):
            allocation = allocate(job, units, present_nodes(), can_grow, gpus_come)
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
