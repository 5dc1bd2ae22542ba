"""CycleGAN pairs a second beside the plain PyTorch step: the same networks, losses and batch.

Ours also pays for its image pools, augmentation and averaged weights, which the plain one lacks.
    python -m tests.benchmarks.cyclegan_speed
"""

import time

import numpy as np
import torch

from defectfarm.synthesis.cyclegan import training
from defectfarm.synthesis.cyclegan.config import CycleGanConfig, StepConfig
from defectfarm.synthesis.cyclegan.model import CycleGan
from defectfarm.synthesis.cyclegan.region import Region
from defectfarm.training.context import TrainContext
from defectfarm.training.inputs import Shape
from tests.benchmarks.harness import show, yardstick
from tests.benchmarks.yardsticks import plain_cyclegan


def train(settings, device, precision, on_step=lambda: None, graphs=False):
    shape = (2, 2, settings.size, settings.size, 3)
    noise = torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    region = Region.of(settings, centred=False)
    step = StepConfig(precision=precision, cuda_graphs=graphs)
    gan = CycleGan(settings, region, Shape(3, settings.size, 2), 0, TrainContext(device), step)
    draw = gan.draw
    gan.draw = lambda *arguments: on_step() or draw(*arguments)
    return training.train(gan, *noise.to(device), seed=0)


def pairs_a_second(size, width, batch, device, precision, graphs):
    """From the median step, as the yardstick takes it."""
    warm_up, steps = (20, 200) if device.type == "cuda" else (2, 10)
    pairs, starts = (warm_up + steps + 1) * batch, []
    settings = CycleGanConfig(preset="full", size=size, width=width, batch_size=batch, pairs=pairs)

    def on_step():
        if device.type == "cuda":
            torch.cuda.synchronize()
        starts.append(time.perf_counter())

    train(settings, device, precision, on_step, graphs)
    return batch / np.median(np.diff(starts[warm_up:]))


def compare(size, width, batch, device, threads=2):
    options = {"size": size, "width": width, "batch": batch, "threads": threads}
    flags = [f"--{name}={value}" for name, value in options.items()]
    plain = yardstick(plain_cyclegan, device, *flags)["pairs_per_second"]  # also sets the threads
    ways = {"default": ("auto", False), "float32": ("float32", False)}
    ways |= {"cuda_graphs": ("auto", True)} if device.type == "cuda" else {}
    rates = {name: pairs_a_second(size, width, batch, device, *way) for name, way in ways.items()}
    ratios = {name: rate / plain for name, rate in rates.items()}
    show(loop="cyclegan", **options, plain=plain, ours=rates, ratio=ratios)


if __name__ == "__main__":
    for size, width in ((128, 64), (64, 16)):
        for threads in (1, 2):
            compare(size, width, 1, torch.device("cpu"), threads)
