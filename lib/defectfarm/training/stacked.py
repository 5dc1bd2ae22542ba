"""Trains networks of one kind as a single module, since one small network leaves a GPU idle."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap
from torch.overrides import TorchFunctionMode

from defectfarm.training.graphs import Step, as_graph
from defectfarm.training.loop import Stretch, Trainable, TrainPlan, TrainStep, train

_MOMENTS = ("exp_avg", "exp_avg_sq")
_AUTOCAST = (nn.functional.conv2d, nn.functional.linear)


class _LayersUnderVmap(TorchFunctionMode):
    """Replaces the two things that do not work under `vmap`."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is nn.functional.batch_norm:
            # cuDNN's asks for its input's memory layout, which `vmap` cannot tell.
            images, mean, variance = args
            statistics = {"running_mean": mean, "running_var": variance}
            return torch.native_batch_norm(images.float(), **statistics, **kwargs)[0]
        if function in _AUTOCAST and torch.is_autocast_enabled(device := args[0].device.type):
            # Autocast passes over a call whose tensors are all batched.
            dtype = torch.get_autocast_dtype(device)
            args = [value.to(dtype) if isinstance(value, Tensor) else value for value in args]
        return function(*args, **kwargs or {})


class Stacked(nn.Module):
    """It takes each network's images in turn, as one batch. Adam treats each weight on its own,
    so one optimiser over the stack takes the steps that each would take alone.
    """

    def __init__(self, networks: Sequence[Trainable]) -> None:
        super().__init__()
        self._networks = list(networks)
        weights, self._stacked_buffers = stack_module_state(self._networks)
        self._names = list(weights)
        self.weights = nn.ParameterList(weights.values())
        rate = self.weights[0].new_zeros(())  # a tensor, so that a recorded step can follow it
        self.optimiser = torch.optim.AdamW(
            [{"params": self.weights, "share": 1}], rate, fused=True, capturable=rate.is_cuda
        )
        for name, stacked in zip(self._names, self.weights, strict=True):
            states = [
                network.optimiser.state.get(network.get_parameter(name)) for network in networks
            ]
            if known := [state for state in states if state]:
                moments = {m: torch.stack([state[m] for state in known]) for m in _MOMENTS}
                # The fused step needs the moments to lie in memory as their weights do.
                moments = {m: torch.empty_like(stacked).copy_(t) for m, t in moments.items()}
                self.optimiser.state[stacked] = moments | {"step": known[0]["step"].clone()}

    def forward(self, images: Tensor) -> Tensor:
        pattern = self._networks[0].train(self.training)
        state = dict(zip(self._names, self.weights, strict=True)) | self._stacked_buffers
        each = vmap(lambda own, batch: functional_call(pattern, own, (batch,)))
        with _LayersUnderVmap():
            outputs = each(state, images.unflatten(0, (len(self._networks), -1)))
        return torch.flatten(outputs, 0, 1)

    @torch.no_grad()
    def hand_back(self) -> None:
        for number, network in enumerate(self._networks):
            for name, stacked in self._stacked_buffers.items():
                network.get_buffer(name).copy_(stacked[number])
            for name, stacked in zip(self._names, self.weights, strict=True):
                weight, state = network.get_parameter(name), self.optimiser.state[stacked]
                weight.copy_(stacked[number])
                moments = {m: torch.empty_like(weight).copy_(state[m][number]) for m in _MOMENTS}
                network.optimiser.state[weight] = moments | {"step": state["step"].clone()}


def stack_key(plan: TrainPlan) -> tuple[Any, ...]:
    """Plans with the same key can be trained as one stack."""
    network, states = plan.network, plan.network.optimiser.state.values()
    steps_taken = next((int(state["step"]) for state in states), 0)
    timing = (plan.steps, plan.batch_size, plan.pool_from, network.steps_done, steps_taken)
    sizes = tuple(weight.shape for weight in network.parameters())
    return type(network), sizes, network.shape, plan.recipe, timing, plan.inputs.crops


def train_stack(plans: Sequence[TrainPlan]) -> None:
    lead = plans[0]
    if len(plans) == 1:
        return train(lead)
    stack = Stacked([plan.network for plan in plans]).train()
    class_weights = torch.stack([plan.class_weights for plan in plans]).to(lead.context.device)
    seen = torch.stack([plan.network.seen for plan in plans])
    step = TrainStep(lead, stack, stack, stack.optimiser, class_weights, seen)
    graphs: dict[torch.Size, Step] = {}  # a step with the pool has another shape
    while (first := lead.network.steps_done) < lead.steps:
        parts = zip(*(plan.stretch(first) for plan in plans), strict=True)
        for batch in lead.batches(Stretch(*(torch.stack(part, 1) for part in parts))):
            if batch[0].shape not in graphs:
                graphs[batch[0].shape] = as_graph(step, lead.recipe.cuda_graphs, lead.context)
            step.set_learning_rate()
            graphs[batch[0].shape](*batch)
            lead.network.steps_done += 1
        step.check_is_finite()
    stack.hand_back()
    for plan in plans:
        plan.network.steps_done = plan.steps
        plan.inputs.on_progress(plan.steps, plan.steps)
        plan.network.steps_done = 0
