"""Steps that are recorded once and replayed, with a tape of operations for the CUDA graph.

Like a graph, the tape repeats no Python, keeps every tensor where it was, and allows no waiting
for a value.
"""

from contextlib import nullcontext
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from defectfarm.models.registry import build
from defectfarm.synthesis.cyclegan.config import CycleGanConfig
from defectfarm.training import graphs
from defectfarm.training.batcher import ModelBatcher
from defectfarm.training.context import TrainContext
from tests.benchmarks import cyclegan_speed
from tests.models.test_learners import SHAPE, inputs

WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        waits = WAITS & set(operation.tags)
        if operation is torch.ops.aten.index.Tensor:  # only with a mask
            waits = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        assert not waits, f"{operation} waits for the device"
        result = operation(*arguments, **options or {})
        if operation.namespace == "aten":
            self.calls.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        self.replays += 1
        if self.replays == 1:  # unlike a graph, the tape did the work as it recorded
            return
        with torch.no_grad():
            for operation, arguments, options, recorded in self.calls:
                if not operation.is_view:
                    fresh = operation(*arguments, **options)
                    for old, new in zip(tree_leaves(recorded), tree_leaves(fresh), strict=True):
                        if isinstance(old, torch.Tensor) and old is not new:
                            old.copy_(new)


@pytest.fixture
def tapes(monkeypatch):
    made = []
    monkeypatch.setattr(graphs, "can_record", lambda context: True)
    stand_ins = {
        "CUDAGraph": lambda: made.append(Tape()) or made[-1],
        "graph": lambda tape: tape,
        "Stream": Mock,
        "current_stream": Mock,
        "stream": nullcontext,
    }
    monkeypatch.setattr(graphs, "cuda", Mock(**stand_ins))
    return made


@pytest.mark.parametrize("name", ["compact", "squeezenet"])
def test_a_replayed_stack_ends_with_the_same_weights(name, tapes):
    def weights(cuda_graphs):
        settings = {"epochs": 40, "precision": "float32", "cuda_graphs": cuda_graphs}
        models, batcher = [build(name, SHAPE, settings, seed) for seed in range(2)], ModelBatcher()
        batcher.run(
            [
                partial(model.fit, inputs(9, seed), TrainContext(batcher=batcher))
                for seed, model in enumerate(models)
            ]
        )
        return [model.state_dict() for model in models]

    torch.testing.assert_close(weights(True), weights(False))
    # The compact network's step changes once it starts on the pool.
    assert [tape.replays for tape in tapes] == ([3, 31] if name == "compact" else [37])


def test_a_replayed_cyclegan_ends_with_the_same_weights(tapes):
    settings = CycleGanConfig(size=32, width=4, blocks=1, pairs=80, beta=0)
    replayed, plain = (
        cyclegan_speed.train(settings, torch.device("cpu"), "float32", graphs=wanted)
        for wanted in (True, False)
    )
    assert (replayed.weight_sums, replayed.losses) == (plain.weight_sums, plain.losses)
    assert [tape.replays for tape in tapes] == [17]
