"""Replays a training step as one CUDA graph. Small batches otherwise leave a GPU waiting."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_STEPS = 3


class Replayed:
    """For a step of tensor operations whose inputs keep their shapes. Every call is one step."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step, self._calls = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= _WARM_UP_STEPS:
            # Libraries and optimisers allocate on their first calls, which must not be recorded.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                output = self._step(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return output
        if self._calls == _WARM_UP_STEPS + 1:
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph):
                self._output = self._step(*self._inputs)
        for recorded, fresh in zip(self._inputs, inputs, strict=True):
            recorded.copy_(fresh)
        self._graph.replay()
        return self._output
