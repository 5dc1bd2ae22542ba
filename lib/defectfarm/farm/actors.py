"""Runs units on a pool of actors, each of which keeps its imports and its view of the pixels."""

from typing import Any

import ray

from defectfarm.errors import UserError
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Unit
from defectfarm.farm.demand import SECONDS_BETWEEN_LOOKS, Demand
from defectfarm.farm.resources import Allocation
from defectfarm.workspace.logs import output_kept

RETRIES = 3


class UnitRunner:
    def __init__(self, work: JobRun, allocation: Allocation) -> None:
        self._work, self._allocation = work, allocation

    def ready(self) -> None:
        """Answers once the actor has a place on a node."""

    def run(self, units: list[Unit]) -> None:
        with output_kept(self._work.logs, units[0].name):
            self._work.execute_together(
                units, self._allocation.device(), self._allocation.free_cores
            )


def run_on_actors(work: JobRun, units: list[Unit], allocation: Allocation) -> None:
    runner = ray.remote(UnitRunner).options(
        num_cpus=allocation.cpus,
        num_gpus=allocation.gpus,
        max_restarts=-1,
        max_task_retries=RETRIES,
    )
    size = work.job.side_by_side()
    waiting = [units[start : start + size] for start in range(0, len(units), size)]
    actors: list[Any] = []
    # Only an actor that has started is given a unit, so a node that never comes holds none up.
    starting: dict[Any, Any] = {}
    working: dict[Any, Any] = {}
    try:
        with Demand(allocation) as demand:
            while waiting or working:
                teams = demand.teams(len(waiting) + len(working), is_working=bool(working))
                while len(starting) + len(working) < teams:
                    actors.append(runner.remote(work, allocation))
                    starting[actors[-1].ready.remote()] = actors[-1]
                for done in ray.wait([*working, *starting], timeout=SECONDS_BETWEEN_LOOKS)[0]:
                    actor = working.pop(done, None) or starting.pop(done)
                    fetch(done)
                    if waiting:
                        working[actor.run.remote(waiting.pop(0))] = actor
                    else:
                        ray.kill(actor)  # a restarting actor may need its place
                while len(starting) > len(waiting):
                    ray.kill(starting.popitem()[1])
    except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
        raise workers_died(work, error) from error
    finally:
        for actor in actors:
            ray.kill(actor)


def workers_died(work: JobRun, error: Exception) -> UserError:
    return UserError(
        f"A worker died {RETRIES + 1} times on the same unit. What it printed is in {work.logs}. "
        f"{error}"
    )


def fetch(references: Any) -> Any:
    """`ray.get`, raising a worker's own error and not Ray's wrapping of it."""
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
