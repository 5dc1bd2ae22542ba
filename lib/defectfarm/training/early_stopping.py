"""Training as Alam and Kehtarnavaz do it: Adam, for as many epochs as held-out images approve."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from defectfarm.errors import UserError
from defectfarm.training.config import TrainConfig
from defectfarm.training.context import StateDict, TrainContext
from defectfarm.training.devices import random_stream
from defectfarm.training.inputs import FitInputs

_PATIENCE = 5
_LEAST_GAIN = 0.01


def fit_until_stale(
    network: nn.Module,
    losses: Callable[[Tensor, Tensor], Tensor],
    most_epochs: int,
    config: TrainConfig,
    inputs: FitInputs,
    context: TrainContext,
    stages: StateDict,
    stage: str,
) -> None:
    """`losses` maps rows and their labels to one loss each.

    A tenth of the inputs' own images is held out, so that stopping costs no further label.
    `stages` is the unit's whole checkpoint, in which this training is `stage`.
    """
    device = context.device
    rows, labels = (torch.from_numpy(part).to(device) for part in (inputs.rows, inputs.labels))
    held = torch.from_numpy(_is_held_out(inputs))
    trained = (~held).nonzero()[:, 0]
    held_out = held.nonzero()[:, 0] if held.any() else trained
    weights = inputs.class_weights(2, config.class_weights).to(device)[labels]
    batch_size = config.batch_size or 32
    optimiser = torch.optim.AdamW(
        network.parameters(),
        config.learning_rate or 1e-3,
        weight_decay=config.weight_decay or 0,
        fused=True,
    )

    def total(batch: Tensor) -> Tensor:
        return losses(rows[batch], labels[batch]) @ weights[batch]

    state = stages.setdefault(stage, {"epoch": 0, "best_epoch": 0, "best_loss": float("inf")})
    if state["epoch"]:
        network.load_state_dict(state["weights"])
        optimiser.load_state_dict(state["optimiser"])
    last = config.epochs or most_epochs
    while state["epoch"] < min(last, state["best_epoch"] + _PATIENCE):
        context.progress(f"{stage}, epoch {state['epoch'] + 1}", None)
        order = torch.randperm(len(trained), generator=random_stream(inputs.seed, state["epoch"]))
        for batch in trained[order].split(batch_size):
            optimiser.zero_grad()
            (total(batch) / batch_size).backward()
            optimiser.step()
        with torch.no_grad():
            loss = sum(float(total(batch)) for batch in held_out.split(batch_size))
        if not math.isfinite(loss):
            raise UserError(f"The {stage} diverged. Lower learning_rate.")
        state.update(
            epoch=state["epoch"] + 1, weights=network.state_dict(), optimiser=optimiser.state_dict()
        )
        if loss < state["best_loss"] * (1 - _LEAST_GAIN):
            state.update(
                best_loss=loss, best_epoch=state["epoch"], best=copy.deepcopy(state["weights"])
            )
        context.save_if_due(lambda: stages)
    network.load_state_dict(state["best"])


def _is_held_out(inputs: FitInputs) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """Repeats of an image stay on one side."""
    rng = np.random.default_rng(inputs.seed)
    by_class = (np.unique(inputs.rows[inputs.labels == label]) for label in (0, 1))
    return np.isin(inputs.rows, np.concatenate([rng.permutation(rows)[4::10] for rows in by_class]))
