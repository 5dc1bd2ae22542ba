"""Replays a training step as one CUDA graph. Small batches otherwise leave a GPU waiting."""

from collections.abc import Callable

from torch import Tensor, cuda

from defectfarm.training.context import TrainContext

_WARM_UP_STEPS = 3


Step = Callable[..., Tensor]


def as_graph(step: Step, is_wanted: bool, context: TrainContext) -> Step:
    """The step itself, where no graph is wanted or possible."""
    return Replayed(step) if is_wanted and can_record(context) else step


def can_record(context: TrainContext) -> bool:
    return context.device.type == "cuda" and context.world_size == 1


class Replayed:
    """For a step of tensor operations whose inputs keep their shapes. Every call is one step."""

    def __init__(self, step: Step) -> None:
        self._step, self._calls = step, 0
        self._graph, self._stream = cuda.CUDAGraph(), cuda.Stream()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= _WARM_UP_STEPS:
            # Libraries and optimisers allocate on their first calls, which must not be recorded.
            self._stream.wait_stream(cuda.current_stream())
            with cuda.stream(self._stream):
                output = self._step(*inputs)
            cuda.current_stream().wait_stream(self._stream)
            return output
        if self._calls == _WARM_UP_STEPS + 1:
            self._inputs = [tensor.clone() for tensor in inputs]
            with cuda.graph(self._graph):
                self._output = self._step(*self._inputs)
        for recorded, fresh in zip(self._inputs, inputs, strict=True):
            recorded.copy_(fresh)
        self._graph.replay()
        return self._output
