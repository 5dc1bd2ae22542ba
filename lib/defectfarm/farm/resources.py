"""How many workers of which size a job gets, given what the cluster has or can grow to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import ray
import torch

from defectfarm.errors import UserError
from defectfarm.experiments.job import WAIT_MINUTES, Job
from defectfarm.farm.autoscaler import Bundles, can_add
from defectfarm.training.devices import worker_device
from defectfarm.workspace.machine import cores

_ACTORS_A_GPU = 4
# Over half, so that no two trainings share a GPU. The rest is for the labelling page and replicas.
_TRAINING_SHARE = 0.75


@dataclass(frozen=True)
class Nodes:
    """Some nodes of one size."""

    cpus: float
    gpus: float
    count: int = 1

    @classmethod
    def of(cls, resources: Mapping[str, float], count: int = 1) -> Nodes:
        return cls(resources.get("CPU", 0), resources.get("GPU", 0), count)

    def room(self, cpus: float, gpus: float) -> int:
        # A fraction of a GPU cannot span two of them.
        by_gpu = self.gpus * math.floor(1 / gpus + 1e-9) if gpus else math.inf
        return int(min(self.cpus // cpus, by_gpu)) * self.count


@dataclass(frozen=True)
class Allocation:
    cpus: int
    gpus: float
    team: int
    """Workers that share one unit."""
    teams: int
    """Units that run at once, to begin with."""
    most_teams: int = 1
    """Units that run at once, if enough nodes arrive."""
    wait_minutes: float = WAIT_MINUTES

    def __str__(self) -> str:
        workers = self.team * self.teams
        each = f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")
        return f"{workers} workers of {each} each" if workers > 1 else f"1 worker of {each}"

    def one_team(self) -> Allocation:
        return replace(self, teams=1)

    def resources(self) -> dict[str, float]:
        """Of one worker."""
        return {"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {})}

    def bundles(self) -> Bundles:
        return [self.resources() for _ in range(self.team)]

    def teams_on(self, nodes: list[Nodes]) -> int:
        return room_on(nodes, self.cpus, self.gpus) // self.team

    def free_cores(self) -> int:
        """For a worker to call: its share of the CPUs on its node that nobody has reserved."""
        here = ray.get_runtime_context().get_node_id()
        alive = {n["NodeID"]: n["Resources"].get("CPU", 0) for n in ray.nodes() if n["Alive"]}
        # Ray reports only the cluster's sum, so every other node is taken to be idle.
        elsewhere = sum(cpus for node, cpus in alive.items() if node != here)
        free = min(ray.available_resources().get("CPU", 0) - elsewhere, cores() - self.cpus)
        return max(0, math.ceil(free / self.teams))

    def device(self) -> torch.device:
        """Only for a worker to call, since it hides the GPUs from one that reserved none."""
        return worker_device(self.gpus > 0)


def present_nodes() -> list[Nodes]:
    return [Nodes.of(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def room_on(present: list[Nodes], cpus: float, gpus: float) -> int:
    """For how many workers of that size."""
    return sum(nodes.room(cpus, gpus) for nodes in present)


def gpus_would_come(cpus: int = 1) -> bool:
    """Whether the cluster has no GPU now, and its autoscaler would add one."""
    has_none = not any(nodes.gpus for nodes in present_nodes())
    return has_none and can_add([{"CPU": cpus, "GPU": 1}])


def largest_team(wanted: int) -> int:
    """How many data-parallel workers of the usual size fit now, from 1 up to `wanted`."""
    nodes = present_nodes()
    gpus = any(node.gpus for node in nodes)
    return max(1, min(wanted, room_on(nodes, 1, gpus)))


def allocate(
    job: Job, units: int, present: list[Nodes], can_grow: bool = False, gpus_come: bool = False
) -> Allocation:
    """With `can_grow`, an autoscaler may add nodes, and with `gpus_come` those have GPUs."""
    cpus, gpus, asked = job.cpus_per_worker, job.gpus_per_worker, job.workers or 1
    if gpus is None:
        share = _training_share(present, can_grow) if job.data_parallel else 1 / _ACTORS_A_GPU
        gpus = share if gpus_come or any(nodes.gpus for nodes in present) else 0
    room = room_on(present, cpus, gpus)
    if asked > room and not can_grow:
        raise never_fits(Allocation(cpus, gpus, asked, 1), f"more than {room}")
    if job.data_parallel and asked > 1 and 0 < gpus <= 1 / 2:
        raise UserError("Data-parallel workers cannot share a GPU. Set gpus_per_worker to 1 or 0.")
    team, most = (asked, units) if job.data_parallel else (1, min(job.workers or units, units))
    return Allocation(cpus, gpus, team, max(1, min(room // team, most)), most, job.wait_minutes)


def _training_share(present: list[Nodes], can_grow: bool) -> float:
    """Ray adds up a node's GPUs, so on three or more it would see room for a worker too many."""
    sizes = [nodes.gpus for nodes in present if nodes.gpus for _ in range(nodes.count)]
    is_one_machine = len(sizes) == 1 and not can_grow
    return _TRAINING_SHARE if is_one_machine or (sizes and max(sizes) <= 2) else 1


def never_fits(wanted: Allocation, limit: str) -> UserError:
    return UserError(
        f"The job asks for {wanted}, and this cluster can never hold {limit}. "
        "Lower workers, cpus_per_worker or gpus_per_worker."
    )
