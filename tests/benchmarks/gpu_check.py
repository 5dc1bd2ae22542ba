"""Checks each training loop on a GPU against the CPU, and times it beside its yardstick.

It needs no Ray, no network and no data. It exits with 1 if a check fails.
    python -m tests.benchmarks.gpu_check
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import typer

from defectfarm import api
from defectfarm.data.datasets import Dataset
from defectfarm.data.generated import generate
from defectfarm.evaluation.calibration import softmax
from defectfarm.experiments.loading import load_job
from defectfarm.models.catalogue import MODELS, build
from defectfarm.models.classifier import Lesson, Shape, Training
from defectfarm.models.worker import Worker
from tests.benchmarks.harness import ROOT, cold_workspace, show, timed
from tests.benchmarks.yardsticks import plain_active_learning

CPU = torch.device("cpu")
# Adam turns a rounding difference in a tiny gradient into a whole step, so runs drift a little.
TOLERANCE = 0.02


def probabilities(name, dataset, device, precision):
    preprocessing = dataset.preprocessing("auto", 32)
    pixels = torch.from_numpy(dataset.pixels(preprocessing)).to(device)
    rows = dataset.labelled("train")[:128]
    model = build(name, Shape.of(preprocessing, dataset.record.classes), device=device)
    training = Training(epochs=2, precision=precision)
    model.fit(Lesson(pixels, rows, dataset.labels[rows], training), Worker(device))
    return softmax(model.predict(pixels, dataset.labelled("validation")))


def classifier_gaps(dataset, device):
    for name in MODELS:
        expected = probabilities(name, dataset, CPU, "float32")
        for precision, allowed in (("float32", TOLERANCE), ("auto", 3 * TOLERANCE)):
            gap = np.abs(probabilities(name, dataset, device, precision) - expected).mean()
            yield f"{name} in {precision}", float(gap), allowed


def yardstick(module, device, *arguments):
    """In this process, like ours, so that neither pays for starting Python or the GPU."""
    with (
        patch.object(sys, "argv", ["yardstick", *map(str, arguments)]),
        patch("torch.cuda.is_available", return_value=device.type == "cuda"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        module.main()
    return json.loads(printed.getvalue().splitlines()[-1])


def time_active_learning(manifest, dataset, device, rounds, size):
    options = [f"rounds={rounds}", f"size={size}"]
    flags = [f"--{option}" for option in options]
    plain_seconds, plain = timed(yardstick, plain_active_learning, device, manifest, *flags)
    job = load_job(ROOT / "jobs/simulate-paper.yaml", [*options, "filter.scope=none"])
    seconds, outcome = timed(job.run_unit, job.units()[0], dataset, Worker(device))
    show(
        loop="the paper's active learning",
        plain_seconds=plain_seconds,
        seconds=seconds,
        ratio=plain_seconds / seconds,
        plain_accuracy=plain["accuracy"],
        accuracy=outcome.model.card.scores["test"]["accuracy"],
    )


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
    with cold_workspace(), tempfile.TemporaryDirectory() as folder:
        manifest, dataset = wafers(Path(folder), 10 if quick else 50)
        for check, gap, allowed in classifier_gaps(dataset, device):
            show(check=check, gap_to_cpu=gap, allowed=allowed, passed=gap <= allowed)
            passed &= gap <= allowed
        torch.backends.cudnn.allow_tf32 = True  # the default, which both sides are timed with
        time_active_learning(manifest, dataset, device, *((1, 16) if quick else (4, 90)))
    if not passed:
        sys.exit(1)


if __name__ == "__main__":
    typer.run(main)
