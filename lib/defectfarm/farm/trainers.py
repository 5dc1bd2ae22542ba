"""Runs units on Ray Train, each data-parallel over a team of two or more workers."""

import logging
import tempfile
from functools import partial
from multiprocessing.pool import ThreadPool

import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device

from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Unit
from defectfarm.farm.actors import RETRIES, workers_died
from defectfarm.farm.rendezvous import NodeBoundTorchConfig
from defectfarm.farm.resources import Allocation
from defectfarm.farm.retries import StopOnOwnError, UnitError, own_errors_marked
from defectfarm.workspace.logs import output_kept


def run_on_train(work: JobRun, units: list[Unit], allocation: Allocation) -> None:
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    shares = [units[team :: allocation.teams] for team in range(min(allocation.teams, len(units)))]
    with (
        # In the workspace, an outage would stop Ray Train.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        # They are daemons, so Ctrl-C does not wait for the training. Off the main thread,
        # Ray Train also leaves the signal handlers alone.
        ThreadPool(len(shares)) as threads,
    ):
        list(threads.imap_unordered(partial(_fit, work, allocation, scratch), shares))


def _fit(work: JobRun, allocation: Allocation, scratch: str, units: list[Unit]) -> None:
    def train_loop() -> None:
        _train(work, units, allocation)

    trainer = TorchTrainer(
        train_loop,
        torch_config=NodeBoundTorchConfig("nccl" if allocation.gpus else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=allocation.team,
            use_gpu=allocation.gpus > 0,
            resources_per_worker=allocation.resources(),
        ),
        run_config=ray.train.RunConfig(
            name=f"{work.run.id}-{units[0].name}",
            storage_path=scratch,
            failure_config=ray.train.FailureConfig(max_failures=RETRIES),
            callbacks=[StopOnOwnError()],  # type: ignore[list-item]
        ),
    )
    try:
        trainer.fit()
    except ray.train.ControllerError as error:
        if isinstance(error.controller_failure, UnitError):
            raise error.controller_failure.args[0] from None
        raise
    except ray.train.WorkerGroupError as error:
        raise workers_died(work, error) from error


def _train(work: JobRun, units: list[Unit], allocation: Allocation) -> None:
    context = ray.train.get_context()
    rank = context.get_world_rank()
    device = get_device() if allocation.gpus else torch.device("cpu")
    for unit in units:
        with own_errors_marked(), output_kept(work.logs, f"{unit.name}-rank{rank}"):
            scores = work.execute(unit, device, rank, context.get_world_size())
        ray.train.report({"unit": unit.name, **scores})
