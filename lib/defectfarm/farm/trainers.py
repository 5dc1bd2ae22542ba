"""Runs units on Ray Train, each data-parallel over a team of two or more workers."""

import logging
import tempfile
from multiprocessing.pool import AsyncResult, ThreadPool

import ray.train
from ray.train.torch import TorchTrainer

from defectfarm.errors import UserError
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.job import Unit
from defectfarm.farm.actors import RETRIES, workers_died
from defectfarm.farm.autoscaler import has_autoscaler
from defectfarm.farm.demand import SECONDS_BETWEEN_LOOKS, Demand, no_room
from defectfarm.farm.rendezvous import NodeBoundTorchConfig
from defectfarm.farm.resources import Allocation
from defectfarm.farm.retries import StopOnOwnError, UnitError, own_errors_marked
from defectfarm.farm.startup import environment
from defectfarm.workspace.logs import output_kept


def run_on_train(work: JobRun, units: list[Unit], allocation: Allocation) -> None:
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # A team is slow to start, so it takes several units, unless more teams may yet find room.
    count = len(units) if has_autoscaler() else min(allocation.teams, len(units))
    shares = [units[team::count] for team in range(count)]
    running: list[AsyncResult[None]] = []
    seconds_an_attempt = 60 * allocation.wait_minutes / (RETRIES + 1)
    with (
        environment(RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S=str(seconds_an_attempt)),
        Demand(allocation) as demand,
        # In the workspace, an outage would stop Ray Train.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        # They are daemons, so Ctrl-C does not wait for the training. Off the main thread,
        # Ray Train also leaves the signal handlers alone.
        ThreadPool(len(shares)) as threads,
    ):
        while shares or running:
            teams = demand.teams(len(shares) + len(running), is_working=True)
            while shares and len(running) < teams:
                running.append(threads.apply_async(_fit, (work, allocation, scratch, shares.pop())))
            running[0].wait(SECONDS_BETWEEN_LOOKS)
            for ended in [team for team in running if team.ready()]:
                running.remove(ended)
                ended.get()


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
            failure_config=ray.train.FailureConfig(  # type: ignore[call-arg]
                max_failures=RETRIES, controller_failure_limit=RETRIES
            ),
            callbacks=[StopOnOwnError()],  # type: ignore[list-item]
        ),
    )
    try:
        trainer.fit()
    except ray.train.ControllerError as error:
        cause = error.controller_failure
        if isinstance(cause, UnitError):
            raise cause.args[0] from None
        if type(cause).__name__ == "WorkerGroupStartupTimeoutError":  # Ray does not export it
            raise no_room(allocation) from error
        last_line = str(cause).strip().rpartition("\n")[2]
        raise UserError(f"The workers could not start training together: {last_line}") from error
    except ray.train.WorkerGroupError as error:
        raise workers_died(work, error) from error


def _train(work: JobRun, units: list[Unit], allocation: Allocation) -> None:
    context = ray.train.get_context()
    rank = context.get_world_rank()
    for unit in units:
        with own_errors_marked(), output_kept(work.logs, f"{unit.name}-rank{rank}"):
            scores = work.execute(unit, allocation.device(), rank, context.get_world_size())
        ray.train.report({"unit": unit.name, **scores})
