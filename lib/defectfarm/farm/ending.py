"""Runs the end of a job, its report and its promotion, on a worker if the head has no CPU."""

from collections.abc import Callable

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from defectfarm.errors import UserError
from defectfarm.experiments.job import WAIT_MINUTES
from defectfarm.farm.actors import fetch
from defectfarm.farm.autoscaler import has_autoscaler
from defectfarm.farm.demand import SECONDS_BETWEEN_LOOKS, Demand, room_for_a_team
from defectfarm.farm.resources import Allocation
from defectfarm.farm.startup import environment
from defectfarm.workspace.outages import waiting_out_outages
from defectfarm.workspace.storage import home


def on_a_node_with_cpus[T](call: Callable[[], T], wait_minutes: float = WAIT_MINUTES) -> T:
    """That is this node, if it has any or if no other can be had."""
    with_cpus = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
    if ray.get_runtime_context().get_node_id() in with_cpus or not (with_cpus or has_autoscaler()):
        return call()
    allocation, workspace = Allocation(1, 0, 1, 1, wait_minutes=wait_minutes), str(home())

    def task() -> T:
        allocation.device()  # it hides the node's GPUs
        with environment(DEFECTFARM_HOME=workspace), waiting_out_outages():
            return call()

    with room_for_a_team(allocation) as place, Demand(allocation) as demand:
        inside = PlacementGroupSchedulingStrategy(place)
        reference = ray.remote(task).options(scheduling_strategy=inside).remote()
        while not ray.wait([reference], timeout=SECONDS_BETWEEN_LOOKS)[0]:
            demand.teams(1, is_working=True)
        try:
            result: T = fetch(reference)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
            raise UserError(f"The worker that reports and promotes kept dying. {error}") from error
    return result
