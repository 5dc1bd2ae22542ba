"""Free cores make a unit quicker, and change nothing in what it finds."""

import threading

import pytest
import torch

from defectfarm.farm.resources import Allocation
from defectfarm.models.registry import build
from defectfarm.training.context import TrainContext
from defectfarm.training.shards import in_shards
from defectfarm.workspace.machine import cores
from tests.helpers import wait_for
from tests.models.test_learners import CROPS, EVERY, SHAPE, inputs


@pytest.mark.parametrize(("name", "settings"), [("resnet18", {}), ("convnext-atto", {"epochs": 2})])
def test_a_model_is_the_same_to_the_last_bit(
    untrained_weights, tmp_path, monkeypatch, name, settings
):
    def learnt(free):
        monkeypatch.setenv("DEFECTFARM_CACHE", str(tmp_path / str(free)))
        model, threads = build(name, SHAPE, settings | {"batch_size": 16}), set()
        backbone = next(model.children())
        backbone.register_forward_pre_hook(lambda *_: threads.add(threading.get_ident()))
        model.fit(inputs(14), TrainContext(free_cores=lambda: free))
        return len(threads), model.predict(CROPS, EVERY[:4]).tobytes()

    (one, alone), (several, helped) = learnt(0), learnt(2)
    assert (one, several > 1, helped) == (1, True, alone)


def test_shards_give_the_gradients_of_the_whole_batch():
    layer, rows = torch.nn.Linear(3, 2), torch.randn(20, 3)
    shared = in_shards(layer, rows, TrainContext(free_cores=lambda: 1))
    found, expected = (
        torch.autograd.grad(outputs.square().sum(), list(layer.parameters()))
        for outputs in (shared, layer(rows))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.skipif(cores() < 2, reason="no core can be free")
def test_a_worker_leaves_reserved_cores_alone(ray_cluster):
    import ray

    @ray.remote(num_cpus=1)
    class Worker:
        def free_cores(self):
            return Allocation(1, 0, 1, 1).free_cores()

    first = Worker.remote()
    wait_for(lambda: ray.get(first.free_cores.remote()) == 1)
    second = Worker.remote()
    wait_for(lambda: ray.get(second.free_cores.remote()) == 0)
    for worker in (first, second):
        ray.kill(worker)
