"""A Ray Train trainer without the helpers that we do not use, as each takes seconds to start.

Train's controller imports this, so it stays clear of torch and of the rest of the package.
"""

import pickle
from collections.abc import Callable
from typing import Any

import ray
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

TRAIN_SETTINGS = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a unit goes on from its checkpoint anyway
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how late the end is noticed
}


class LeanTrainer(DataParallelTrainer):
    def __init__(self, loop: Callable[[], None], **options: Any) -> None:
        """Only the workers unpack `loop`, and import what it needs."""
        packed = {"loop": ray.cloudpickle.dumps(loop)}
        super().__init__(_unpack_and_run, train_loop_config=packed, **options)

    def _create_default_callbacks(self) -> list[Any]:
        unneeded: tuple[type, ...] = (DatasetsCallback,)
        # A driver's reservations end with it, but those of a sweep's trial would outlive it.
        if ray.get_runtime_context().get_actor_id() is None:
            unneeded += (PlacementGroupCleanerCallback,)
        usual = super()._create_default_callbacks()
        return [_NoDatasets(), *(one for one in usual if not isinstance(one, unneeded))]


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


def _unpack_and_run(config: dict[str, bytes]) -> None:
    pickle.loads(config["loop"])()
