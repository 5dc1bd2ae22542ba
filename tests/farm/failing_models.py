"""Models that go wrong in a worker, for jobs to name."""

import ctypes
import os
import time
from pathlib import Path

import ray

from defectfarm.models.classifiers.paper_networks import Mlp


class Mistaken(Mlp):
    """Only the last rank fails, so any other waits for it."""

    def learn(self, inputs, context):
        if context.rank == context.world_size - 1:
            print("about to divide")
            raise ZeroDivisionError("a mistake in the model")
        super().learn(inputs, context)


class CrashesOnce(Mlp):
    def learn(self, inputs, context):
        marker = Path(str(context.checkpoint.parent.parent.parent), "crashed")
        if context.rank == context.world_size - 1 and not marker.exists():
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            os.write(2, b"last words from native code\n")
            ctypes.string_at(0)
        super().learn(inputs, context)


class WaitsForAnotherNode(Mlp):
    """It learns only once a second node does, so a job that keeps to one never ends."""

    def learn(self, inputs, context):
        folder = Path(os.environ["MEETING_PLACE"])
        folder.mkdir(exist_ok=True)
        (folder / ray.get_runtime_context().get_node_id()).touch()
        while len(list(folder.iterdir())) < 2:
            time.sleep(0.1)
        super().learn(inputs, context)
