"""Runs units on Ray Train, each data-parallel over a team of workers."""

import logging
import os
import tempfile
from functools import partial
from multiprocessing.pool import ThreadPool
from unittest.mock import patch

import ray.train
import torch
from ray._private import auto_init_hook
from ray.train.torch import get_device

from defectfarm.errors import UserError
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Unit
from defectfarm.farm.actors import RETRIES
from defectfarm.farm.lean_train import TRAIN_SETTINGS, LeanTrainer
from defectfarm.farm.rendezvous import NodeBoundTorchConfig
from defectfarm.farm.resources import Allocation


def run_on_train(work: JobRun, units: list[Unit], allocation: Allocation) -> None:
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    shares = [units[team :: allocation.teams] for team in range(min(allocation.teams, len(units)))]
    with (
        patch.dict(os.environ, TRAIN_SETTINGS),
        # In the workspace, an outage would stop Ray Train.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ThreadPool(len(shares)) as threads,  # daemons, so Ctrl-C does not wait for the training
    ):
        try:
            list(threads.imap_unordered(partial(_fit, work, allocation, scratch), shares))
        except BaseException:
            # A thread that outlives the session would start a stock Ray, which calls out.
            auto_init_hook.enable_auto_connect = False
            raise


def _fit(work: JobRun, allocation: Allocation, scratch: str, units: list[Unit]) -> None:
    """Retries here and not in Ray Train, which would also retry what the user has to put right."""
    backend = "nccl" if allocation.gpus else "gloo"
    for attempts_left in range(RETRIES, -1, -1):
        trainer = LeanTrainer(
            partial(_train_loop, work, units, allocation),
            backend_config=NodeBoundTorchConfig(backend) if allocation.team > 1 else None,
            scaling_config=ray.train.ScalingConfig(
                num_workers=allocation.team,
                use_gpu=allocation.gpus > 0,
                resources_per_worker=allocation.resources(),
            ),
            run_config=ray.train.RunConfig(f"{units[0].name}-{attempts_left}", scratch),
        )
        try:
            trainer.fit()
            return
        except ray.train.TrainingFailedError as error:
            for failure in getattr(error, "worker_failures", {}).values():
                if isinstance(failure, UserError):
                    raise failure from None
            if not attempts_left:
                raise


def _train_loop(work: JobRun, units: list[Unit], allocation: Allocation) -> None:
    context = ray.train.get_context()
    device = get_device() if allocation.gpus else torch.device("cpu")
    for unit in units:
        work.execute(unit, device, context.get_world_rank(), context.get_world_size())
