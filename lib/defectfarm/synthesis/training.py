"""The CycleGAN's training loop, on one worker or many."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from defectfarm.errors import UserError
from defectfarm.models.graphs import as_graph
from defectfarm.models.randomness import random_stream
from defectfarm.models.worker import State
from defectfarm.synthesis.cyclegan import LOSSES, CycleGan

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
    settings, worker, log = gan.settings, gan.worker, Log()
    if saved := worker.restore():
        gan.load_state(saved["gan"])
        log = Log(**saved["log"])
    pairs_a_step = settings.batch_size * worker.world_size
    steps = math.ceil(settings.pairs / pairs_a_step)
    step = as_graph(gan.step, gan.style, worker)
    sides = [
        torch.cat([gan.region.cut(part) for part in side.split(256)]) for side in (good, defective)
    ]

    def state() -> State:
        return {"gan": gan.state(), "log": vars(log), "seed": seed}

    while log.steps < steps:
        stretch = range(log.steps, min(log.steps + _STEPS_A_STRETCH, steps))
        losses = torch.zeros(len(LOSSES), device=worker.device)
        for number in stretch:
            gan.rate.fill_(settings.learning_rate * min(1, 2 * (1 - number / steps)))
            stream = random_stream(seed, number, worker.rank)
            picks = (
                torch.randint(len(side), (settings.batch_size,), generator=stream) for side in sides
            )
            reals = torch.stack([side[rows] for side, rows in zip(sides, picks, strict=True)])
            draws = (part.to(worker.device) for part in gan.draw(number, stream))
            losses += step(reals, *draws) / len(stretch)
        worker.average([losses])
        means = dict(zip(LOSSES, losses.tolist(), strict=True))
        log.steps, pairs = stretch.stop, stretch.stop * pairs_a_step
        _stop_if_not_finite(gan, means, pairs)
        log.losses.append({"pairs": pairs, **means})
        if log.steps * _SNAPSHOTS // steps > stretch.start * _SNAPSHOTS // steps:
            log.samples[pairs] = gan.region.translate(gan.averaged[1], good[:SAMPLES]).cpu()
        worker.progress(f"{pairs:,} of {steps * pairs_a_step:,} pairs", log.steps / steps)
        worker.save_if_due(state)
    sums = [
        sum(p.detach().double().sum() for p in n.parameters()) for n in (*gan.makers, *gan.critics)
    ]
    log.weight_sums = [
        part.tolist() for part in worker.gather(torch.tensor(sums, device=worker.device))
    ]
    return log


def _stop_if_not_finite(gan: CycleGan, losses: dict[str, float], pairs: int) -> None:
    """Runs before every checkpoint, so the last one that was written is good."""
    causes = [f"the {name} loss" for name, value in losses.items() if not math.isfinite(value)]
    weights = [*gan.makers.parameters(), *gan.critics.parameters()]
    if not causes and not torch.nn.utils.get_total_norm(weights).isfinite():
        causes = ["a weight"]
    if causes:
        raise UserError(
            f"Training stopped at {pairs:,} pairs: {', '.join(causes)} became infinite or NaN. "
            "Any earlier checkpoint is kept. Lower generator.learning_rate or the loss weights."
        )
