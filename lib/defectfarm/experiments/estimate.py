"""Estimates how long a job's units take, by running one of each arm for a few seconds."""

from collections import Counter
from dataclasses import dataclass
from time import perf_counter

import torch

from defectfarm.data.store.datasets import Dataset
from defectfarm.experiments.execution import fixed_threads
from defectfarm.experiments.gpu_memory import explaining_a_full_gpu
from defectfarm.experiments.job import Job, Unit
from defectfarm.training.context import TrainContext
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import Location

_SECONDS_A_PROBE = 4


@dataclass(frozen=True)
class Estimate:
    seconds: float
    """Of one worker doing every unit."""
    is_lower_bound: bool
    """Part of the work cannot be foreseen: it stops early, or waits for features."""


class _ProbeOverError(Exception):
    pass


def estimate(job: Job, dataset: Dataset, device: torch.device) -> Estimate:
    units = [job.stand_in(unit) for unit in job.units(dataset)]
    counts = Counter(unit.arm for unit in units)
    probes = [_probe(job, unit, dataset, device) for unit in {u.arm: u for u in units}.values()]
    seconds = sum(
        probe.seconds * count for probe, count in zip(probes, counts.values(), strict=True)
    )
    return Estimate(seconds, any(probe.is_lower_bound for probe in probes))


def _probe(job: Job, unit: Unit, dataset: Dataset, device: torch.device) -> Estimate:
    marks: list[tuple[float, float | None]] = []

    def progress(message: str, share: float | None) -> None:
        marks.append((perf_counter(), share))
        if len(marks) > 2 and marks[-1][0] - marks[0][0] > _SECONDS_A_PROBE:
            raise _ProbeOverError

    context = TrainContext(device, progress=progress)
    context.stage_progress = lambda message, share: progress(message, None)
    began = perf_counter()
    try:
        with fixed_threads(job), explaining_a_full_gpu(job):
            job.run_unit(unit, dataset, context, Run(Location("")))
    except _ProbeOverError:
        (last, done), timed = marks[-1], [(at, share) for at, share in marks if share is not None]
        if done is None or done <= timed[0][1]:
            return Estimate(last - began, True)
        # From the first mark on, which leaves out imports and decoding: they happen once.
        return Estimate((last - timed[0][0]) / (done - timed[0][1]), False)
    return Estimate(perf_counter() - began, False)
