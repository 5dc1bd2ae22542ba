"""Waits for room on the cluster, and asks an autoscaler for the nodes that a job could use."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.placement_group import PlacementGroup

from defectfarm.errors import NoRoomError
from defectfarm.farm.autoscaler import has_autoscaler, refuses, requested
from defectfarm.farm.resources import Allocation, Nodes, never_fits, present_nodes
from defectfarm.workspace.outputs import say

SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_START = 30  # a worker that has its place still has its imports to do
_MOST_ASKED_AHEAD = 64


@contextmanager
def room_for_a_team(allocation: Allocation) -> Iterator[PlacementGroup]:
    """Holds a place for the workers of one unit, once the cluster has one."""
    wait = _Wait(allocation)
    with requested(allocation.bundles()) as request:
        while not request.wait(SECONDS_BETWEEN_LOOKS):
            if _is_hopeless(request, allocation):
                raise never_fits(allocation.one_team(), "that many")
            wait.go_on()
        yield request


def _is_hopeless(request: PlacementGroup, allocation: Allocation) -> bool:
    """An autoscaler at its limit also refuses what would fit once other work has ended."""
    if not has_autoscaler() or not refuses(request):
        return False
    is_idle = Nodes.of(ray.available_resources()) == Nodes.of(ray.cluster_resources())
    return is_idle and not allocation.teams_on(present_nodes())


class Demand:
    """Follows the cluster while an executor works. What it has asked for ends with its block."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._can_grow = allocation, has_autoscaler()
        self._wait, self._looked_at = _Wait(allocation), float("-inf")
        self._nodes: list[str] = []
        self._room = 0
        self._requests: list[PlacementGroup] = []

    def __enter__(self) -> Demand:
        return self

    def __exit__(self, *_: object) -> None:
        self._ask_for(0)

    def teams(self, units: int, is_working: bool) -> int:
        """How many of these units to run at once now. It raises if none has worked for too long."""
        self._look()
        if is_working and self._room:
            self._wait = _Wait(self._allocation)
        else:
            self._wait.go_on(quietly_for=_SECONDS_TO_START if self._room else 0)
        wanted = min(units, self._allocation.most_teams)
        teams = min(wanted, max(self._room, 1))
        self._ask_for(min(wanted - teams, _MOST_ASKED_AHEAD) * self._can_grow)
        return teams

    def _look(self) -> None:
        if time.monotonic() - self._looked_at < SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = time.monotonic()
        nodes = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"])
        if nodes != self._nodes:
            self._ask_for(0)  # they would keep the new node from the work
            self._nodes, self._room = nodes, self._allocation.teams_on(present_nodes())

    def _ask_for(self, teams: int) -> None:
        """Only on nodes that are yet to come, so that these requests take no worker's place."""
        bundles = self._allocation.bundles()
        elsewhere = [{"ray.io/node-id": f"!in({','.join(self._nodes)})"}] * len(bundles)
        while len(self._requests) > teams:
            remove_placement_group(self._requests.pop())
        while len(self._requests) < teams:
            self._requests.append(placement_group(bundles, bundle_label_selector=elsewhere))


class _Wait:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._began, self._is_said = allocation, time.monotonic(), False

    def go_on(self, quietly_for: float = 0) -> None:
        seconds, minutes = time.monotonic() - self._began, self._allocation.wait_minutes
        if seconds > 60 * minutes:
            raise no_room(self._allocation)
        if seconds >= quietly_for and not self._is_said:
            self._is_said = True
            say(f"Waiting up to {minutes:g} min for {self._allocation.one_team()}. {_supply()}")


def no_room(allocation: Allocation) -> NoRoomError:
    advice = "Raise wait_minutes, or lower workers, cpus_per_worker or gpus_per_worker."
    return NoRoomError(
        f"Waited {allocation.wait_minutes:g} min in vain for {allocation.one_team()}. "
        f"{_supply()} {advice}"
    )


def _supply() -> str:
    free, whole = Nodes.of(ray.available_resources()), Nodes.of(ray.cluster_resources())
    asked = " The autoscaler has been asked for more." if has_autoscaler() else ""
    return (
        f"{free.cpus:g} of the cluster's {whole.cpus:g} CPUs and {free.gpus:g} of its "
        f"{whole.gpus:g} GPUs are free.{asked}"
    )
