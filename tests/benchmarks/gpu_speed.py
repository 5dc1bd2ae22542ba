"""Times each loop on a device, beside its plain PyTorch yardstick where it has one."""

from itertools import product

import numpy as np
import torch

from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.loading import load_job
from defectfarm.models.registry import build
from defectfarm.registry.export import to_onnx
from defectfarm.registry.runtime import OnnxModel, can_use_a_gpu
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.inputs import FitInputs, Shape
from tests.benchmarks import cyclegan_speed
from tests.benchmarks.gpu_agreement import no_cached_features
from tests.benchmarks.harness import ROOT, show, timed, yardstick
from tests.benchmarks.yardsticks import plain_active_learning


def simulations(manifest, dataset, device, quick):
    """The paper's recipe, with each number of seeds trained as one."""
    rounds, size, stacks = (1, 16, [1, 2]) if quick else (4, 90, [1, 8, 32])

    def plain(rounds):
        flags = [f"--rounds={rounds}", f"--size={size}"]
        return timed(yardstick, plain_active_learning, device, manifest, *flags)

    def ours(rounds, stack, graphs, precision="auto"):
        options = [f"rounds={rounds}", f"size={size}", f"seeds={stack}", f"cuda_graphs={graphs}"]
        options += [
            "arms={cnn: {filter: {scope: none}}}",
            "dataset=wafers",
            f"precision={precision}",
        ]
        work = JobRun.create(load_job(ROOT / "jobs/simulate-paper.yaml", options), dataset)
        seconds, _ = timed(work.execute_together, work.unfinished(), device)
        curves = work.job.gather(work.run, dataset, "curves")
        return seconds, curves[curves.split == "test"].groupby("seed").accuracy.last().mean()

    if not quick:  # neither side pays for loading the GPU's libraries
        plain(1), ours(1, 1, False)
    plain_seconds, found = plain(rounds)
    show(loop="plain simulations", an_hour=3600 / plain_seconds, accuracy=found["accuracy"])
    for graphs, stack, precision in product((False, True), stacks, ("auto", "float32")):
        is_possible = not graphs or (device.type == "cuda" and stack > 1)
        if is_possible and (precision == "auto" or (graphs and stack == stacks[-1])):
            seconds, accuracy = ours(rounds, stack, graphs, precision)
            show(
                loop="simulations",
                stack=stack,
                cuda_graphs=graphs,
                precision=precision,
                an_hour=3600 * stack / seconds,
                ratio=plain_seconds * stack / seconds,
                accuracy=accuracy,
            )


def cyclegan(manifest, dataset, device, quick):
    for size, width, batch in [(32, 4, 1)] if quick else [(128, 64, 1), (128, 64, 8)]:
        cyclegan_speed.compare(size, width, batch, device)


def backbones(manifest, dataset, device, quick):
    """Images a second, on noise. Each is timed the second time, once its libraries have loaded."""
    name, count, size = ("resnet18", 8, 32) if quick else ("dinov2", 1024, 182)
    pixels = np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)
    rows, context = np.arange(count), TrainContext(device)
    inputs = FitInputs(ArrayCrops(torch.from_numpy(pixels), device), rows, rows % 2)
    frozen, tuned = (
        build(model, Shape(3, size, 2), {"epochs": 1}, device=device)
        for model in (name, f"{name}-tuned")
    )

    def rate(loop, work):
        for _ in range(2):
            with no_cached_features():
                seconds, _ = timed(work)
        show(loop=loop, model=name, images_a_second=count / seconds)

    rate("frozen features and their head", lambda: frozen.fit(inputs, context))
    rate("fine-tuning", lambda: tuned.fit(inputs, context))
    rate("inference in torch", lambda: tuned.predict(inputs.crops, rows))
    if device.type == "cuda" and can_use_a_gpu():
        served = OnnxModel(to_onnx(tuned.cpu()), gpu=True)
        rate("inference in ONNX Runtime", lambda: served.run(pixels))
