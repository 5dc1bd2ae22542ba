"""Checks each training loop on a GPU against the CPU, and times it beside its yardstick.

It needs no Ray, no network and no data; backbones get random weights.
It exits with 1 if a check fails.
    python -m tests.benchmarks.gpu_check
"""

import os
import sys
from itertools import chain, product

import numpy as np
import pandas as pd
import torch
import typer

from defectfarm import api
from defectfarm.data.demo import generate
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.calibration import softmax
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.loading import load_job
from defectfarm.models.registry import DETECTOR_PREFIX, DETECTORS, MODELS, build
from defectfarm.synthesis.config import CycleGanConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.inputs import FitInputs, Shape
from tests.benchmarks import cyclegan_speed
from tests.benchmarks.harness import ROOT, cold_workspace, show, timed, yardstick
from tests.benchmarks.yardsticks import plain_active_learning
from tests.untrained_weights import write_untrained_weights

CPU = torch.device("cpu")
# Adam turns a rounding difference in a tiny gradient into a whole step, so runs drift a little.
TOLERANCE = 0.02


def probabilities(name, dataset, device, precision, streams=False):
    preprocessing = dataset.preprocessing("auto", 32)
    crops = ArrayCrops.of(dataset, preprocessing, device)
    crops.streams = streams
    rows = dataset.labelled("train")[:128]
    shape = Shape.of(preprocessing, dataset.record.classes)
    model = build(name, shape, {"epochs": 2, "precision": precision}, device=device)
    model.fit(FitInputs(crops, rows, dataset.labels[rows]), TrainContext(device))
    return softmax(model.predict(crops, dataset.labelled("validation")))


def classifier_gaps(dataset, device, names):
    for name in names:
        expected = probabilities(name, dataset, CPU, "float32")
        for precision, allowed in (("float32", TOLERANCE), ("auto", 3 * TOLERANCE)):
            gap = np.abs(probabilities(name, dataset, device, precision) - expected).mean()
            yield f"{name} in {precision}", float(gap), allowed
        gap = np.abs(probabilities(name, dataset, device, "float32", True) - expected).mean()
        yield f"{name} on streamed crops", float(gap), TOLERANCE


def cyclegan_gaps(device):
    """Of the mean losses over ten steps, as a share of the CPU's."""
    settings = CycleGanConfig(size=32, pairs=40, learning_rate=2e-5)

    def losses(device, precision, graphs=False):
        log = cyclegan_speed.train(settings, device, precision, graphs=graphs)
        return np.array(list(log.losses[0].values()))

    expected = losses(CPU, "float32")
    for precision, graphs in (("float32", False), ("auto", False), ("auto", True)):
        gap = np.abs(losses(device, precision, graphs) / expected - 1).max()
        yield f"cyclegan in {precision}, cuda_graphs={graphs}", float(gap), 3 * TOLERANCE


def detector_gaps(dataset, device):
    """Of the margins, as a share of their spread."""
    preprocessing = dataset.preprocessing("auto", 32)
    rows, settings = np.arange(24), {"epochs": 1, "precision": "float32"}

    def margins(name, device):
        crops, context = ArrayCrops.of(dataset, preprocessing, device), TrainContext(device)
        model = build(DETECTOR_PREFIX + name, Shape(1, 32, 2), settings, device=device)
        model.load_pretrained()
        model.fit(FitInputs(crops, rows, rows % 2), context)
        return model.margins(crops, rows, context)

    for name in DETECTORS:
        expected = margins(name, CPU)
        gap = np.abs(margins(name, device) - expected).mean() / expected.std()
        yield f"the detector {name}", float(gap), 3 * TOLERANCE


def time_active_learning(manifest, dataset, device, rounds, size):
    options = [f"rounds={rounds}", f"size={size}"]
    flags = [f"--{option}" for option in options]
    plain_seconds, plain = timed(yardstick, plain_active_learning, device, manifest, *flags)
    job = load_job(ROOT / "jobs/simulate-paper.yaml", [*options, "filter.scope=none"])
    seconds, outcome = timed(
        job.run_unit, job.units(dataset)[0], dataset, TrainContext(device), None
    )
    show(
        loop="the paper's active learning",
        plain_seconds=plain_seconds,
        seconds=seconds,
        ratio=plain_seconds / seconds,
        plain_accuracy=plain["accuracy"],
        accuracy=outcome.model.card.scores["test"]["accuracy"],
    )


def time_stacks(manifest, dataset, device, rounds, size, stacks):
    """Simulations an hour of the paper's recipe, with this many seeds trained as one."""
    options = [f"rounds={rounds}", f"size={size}"]
    plain_seconds, _ = timed(
        yardstick, plain_active_learning, device, manifest, *(f"--{o}" for o in options)
    )
    for stack, graphs in product(stacks, (False, True) if device.type == "cuda" else (False,)):
        arm = [f"seeds={stack}", "arms={cnn: {filter: {scope: none}}}", "dataset=wafers"]
        arm.append(f"cuda_graphs={graphs}")
        work = JobRun.create(load_job(ROOT / "jobs/simulate-paper.yaml", options + arm), dataset)
        seconds, _ = timed(work.execute_together, work.unfinished(), device)
        show(
            stack=stack,
            cuda_graphs=graphs,
            an_hour=3600 * stack / seconds,
            ratio=plain_seconds * stack / seconds,
        )


def stack_gap(dataset, device):
    """Of two seeds' validation accuracy after one round, trained as one on the device."""
    job = {"kind": "simulate", "dataset": "wafers", "model": "compact", "size": 32, "epochs": 20}
    job |= {"seeds": 2, "rounds": 1, "arms": {"one": {}}, "precision": "float32"}

    def accuracy(device, cuda_graphs):
        work = JobRun.create(load_job(job | {"cuda_graphs": cuda_graphs}), dataset)
        units = work.unfinished()
        for group in [units] if device else [[unit] for unit in units]:
            work.execute_together(group, device or CPU)
        return work.job.gather(work.run, dataset, "curves").accuracy

    expected = accuracy(None, False)
    for graphs in (False, True):
        gap = (accuracy(device, graphs) - expected).abs().mean()
        yield f"a stack of two, cuda_graphs={graphs}", float(gap), 3 * TOLERANCE


def wafers(folder, count):
    manifest = generate("demo-wafers", folder, count=count)
    api.import_dataset(manifest, name="wafers")
    dataset = Dataset.open("wafers")
    pd.read_csv(manifest).assign(split=dataset.table.split).to_csv(manifest, index=False)
    return manifest, dataset


def main(device: str = "cuda", quick: bool = False):
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no GPU here. `--device cpu` tries the command itself.")
    device, passed = torch.device(device), True
    torch.backends.cudnn.allow_tf32 = False
    with cold_workspace() as folder:
        os.environ["DEFECTFARM_WEIGHTS"] = str(write_untrained_weights(folder / "weights"))
        manifest, dataset = wafers(folder / "source", 10 if quick else 50)
        for check, gap, allowed in chain(
            classifier_gaps(dataset, device, ["compact", "svm"] if quick else MODELS),
            stack_gap(dataset, device),
            cyclegan_gaps(device),
            detector_gaps(dataset, device),
        ):
            show(check=check, gap_to_cpu=gap, allowed=allowed, passed=gap <= allowed)
            passed &= gap <= allowed
        torch.backends.cudnn.allow_tf32 = True  # the default, which both sides are timed with
        time_active_learning(manifest, dataset, device, *((1, 16) if quick else (4, 90)))
        time_stacks(manifest, dataset, device, *((1, 16, [2]) if quick else (4, 90, [8, 32])))
        size, width = (32, 4) if quick else (128, 64)
        for batch in (1, 4, 16, 64) if device.type == "cuda" else (1,):
            cyclegan_speed.compare(size, width, batch, device)
    if not passed:
        sys.exit(1)


if __name__ == "__main__":
    typer.run(main)
