"""How many workers of which size a job gets, given what the cluster has or can grow to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import ray
import torch
from ray._private.state import state

from defectfarm.errors import UserError
from defectfarm.experiments.job import Job

_ACTORS_A_GPU = 4
_UNBOUNDED = 10_000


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
    """Units that run at once."""
    waits_for_nodes: bool = False

    def __str__(self) -> str:
        workers = self.team * self.teams
        each = f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")
        return f"{workers} workers of {each} each" if workers > 1 else f"1 worker of {each}"

    def resources(self) -> dict[str, float]:
        """Of one worker."""
        return {"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {})}

    def device(self) -> torch.device:
        """Called in a worker, to which Ray shows only its own GPU."""
        return torch.device("cuda" if self.gpus and torch.cuda.is_available() else "cpu")


def present_nodes() -> list[Nodes]:
    return [Nodes.of(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def autoscaler_nodes() -> list[Nodes]:
    """The most that an autoscaler may run. Empty without one."""
    config = state.get_cluster_config()
    return [
        Nodes.of(group.resources, group.max_count if group.max_count >= 0 else _UNBOUNDED)
        for group in (config.node_group_configs if config else ())
    ]


def largest_team(wanted: int) -> int:
    """How many data-parallel workers of the usual size fit now, up to `wanted`."""
    nodes = present_nodes()
    gpus = any(node.gpus for node in nodes)
    return min(wanted, sum(node.room(1, gpus) for node in nodes))


def allocate(job: Job, units: int, present: list[Nodes], possible: list[Nodes]) -> Allocation:
    data_parallel = job.data_parallel
    cpus, gpus = job.cpus_per_worker, job.gpus_per_worker
    if gpus is None:
        has_gpus = any(nodes.gpus and nodes.count for nodes in present + possible)
        gpus = has_gpus * (1 if data_parallel else 1 / _ACTORS_A_GPU)
    now, later = (sum(nodes.room(cpus, gpus) for nodes in kind) for kind in (present, possible))
    most, asked = max(now, later), job.workers or 1
    if asked > most:
        wanted = Allocation(cpus, gpus, asked, 1)
        raise UserError(
            f"The job asks for {wanted}, and this cluster can never hold more than {most}. "
            "Lower workers, cpus_per_worker or gpus_per_worker."
        )
    if data_parallel and asked > 1 and 0 < gpus < 1:
        raise UserError("Data-parallel workers cannot share a GPU. Set gpus_per_worker to 1 or 0.")
    team, teams = (asked, most // asked) if data_parallel else (1, job.workers or most)
    teams = max(1, min(teams, units))
    return Allocation(cpus, gpus, team, teams, waits_for_nodes=team * teams > now)
