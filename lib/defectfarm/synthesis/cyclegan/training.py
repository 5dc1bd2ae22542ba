"""The CycleGAN's training loop, on one worker or many."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from defectfarm.errors import UserError
from defectfarm.synthesis.cyclegan.model import LOSSES, CycleGan
from defectfarm.training.context import StateDict
from defectfarm.training.devices import random_stream
from defectfarm.training.graphs import as_graph

_STEPS_A_STRETCH = 10
_SNAPSHOTS = 6
SAMPLES = 8


@dataclass
class Log:
    steps: int = 0
    losses: list[dict[str, float]] = field(default_factory=list)
    """`pairs`, and the mean of each loss since the last entry."""
    samples: dict[int, Tensor] = field(default_factory=dict)
    """What became of the same good images, by pairs seen."""
    weight_sums: list[list[float]] = field(default_factory=list)
    """For each rank, of each of the four networks at the end. The ranks' must be equal."""


def train(gan: CycleGan, good: Tensor, defective: Tensor, seed: int) -> Log:
    """Both sides are 8-bit crops on the worker's device.

    A step's randomness comes from the seed and the step's number, so these are the whole random
    state, and a run that resumes from a checkpoint ends with the same weights.
    """
    settings, context, log = gan.settings, gan.context, Log()
    if saved := context.restore():
        gan.load_state(saved["gan"])
        log = Log(**saved["log"])
    pairs_a_step = settings.batch_size * context.world_size
    steps = math.ceil(settings.pairs / pairs_a_step)
    step = as_graph(gan.step, gan.step_config.cuda_graphs, context)
    sides = [
        torch.cat([gan.region.cut(part) for part in side.split(256)]) for side in (good, defective)
    ]

    def state() -> StateDict:
        return {"gan": gan.state(), "log": vars(log), "seed": seed}

    while log.steps < steps:
        stretch = range(log.steps, min(log.steps + _STEPS_A_STRETCH, steps))
        losses = torch.zeros(len(LOSSES), device=context.device)
        for number in stretch:
            gan.rate.fill_(settings.learning_rate * min(1, 2 * (1 - number / steps)))
            stream = random_stream(seed, number, context.rank)
            picks = (
                torch.randint(len(side), (settings.batch_size,), generator=stream) for side in sides
            )
            reals = torch.stack([side[rows] for side, rows in zip(sides, picks, strict=True)])
            draws = (part.to(context.device) for part in gan.draw(number, stream))
            losses += step(reals, *draws) / len(stretch)
        context.average([losses])
        means = dict(zip(LOSSES, losses.tolist(), strict=True))
        log.steps, pairs = stretch.stop, stretch.stop * pairs_a_step
        _stop_if_not_finite(gan, means, pairs)
        log.losses.append({"pairs": pairs, **means})
        if log.steps * _SNAPSHOTS // steps > stretch.start * _SNAPSHOTS // steps:
            log.samples[pairs] = gan.region.translate(gan.averaged[1], good[:SAMPLES]).cpu()
        context.progress(f"{pairs:,} of {steps * pairs_a_step:,} pairs", log.steps / steps)
        context.save_if_due(state)
    sums = [
        sum(p.detach().double().sum() for p in n.parameters())
        for n in (*gan.generators, *gan.discriminators)
    ]
    log.weight_sums = [
        part.tolist() for part in context.gather(torch.tensor(sums, device=context.device))
    ]
    return log


def _stop_if_not_finite(gan: CycleGan, losses: dict[str, float], pairs: int) -> None:
    """Runs before every checkpoint, so the last one that was written is good."""
    causes = [f"the {name} loss" for name, value in losses.items() if not math.isfinite(value)]
    weights = [*gan.generators.parameters(), *gan.discriminators.parameters()]
    if not causes and not torch.nn.utils.get_total_norm(weights).isfinite():
        causes = ["a weight"]
    if causes:
        raise UserError(
            f"Training stopped at {pairs:,} pairs: {', '.join(causes)} became infinite or NaN. "
            "Any earlier checkpoint is kept. Lower generator.learning_rate or the loss weights."
        )
