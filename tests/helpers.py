"""Small builders that many tests share."""

import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from defectfarm.data.store.datasets import Dataset
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.stored_runs import write_report
from defectfarm.workspace.runs import RunState

ROOT = Path(__file__).parents[1]
QUICK_TRAINING = {"kind": "train", "dataset": "wafers", "model": "compact", "size": 32, "epochs": 2}
QUICK_SIMULATION = QUICK_TRAINING | {"kind": "simulate", "budget": 100, "seeds": 2}
QUICK_SIMULATION |= {"start": 50, "query": 25, "growth": 0.2}

QUICK_LABELLING = ["model=compact", "size=16", "epochs=5"]

QUICK_SWEEP = QUICK_TRAINING | {
    "kind": "sweep",
    "of": "train",
    "model": "mlp",
    "size": 16,
    "trials": 3,
    "refit": False,
    "search": {"learning_rate": {"log": [1e-4, 1e-2]}},
}
TINY_GENERATOR = {"size": 32, "width": 4, "blocks": 1, "pairs": 80, "beta": 0, "gamma": 0}
QUICK_SYNTHESIS = {
    "kind": "synthesize",
    "dataset": "epoxy",
    "real_defects": 6,
    "synthetic_images": 24,
    "generator": TINY_GENERATOR,
    "restorer_steps": 3,
}
QUICK_COMPARISON = QUICK_SYNTHESIS | {
    "kind": "compare",
    "recognisers": ["compact"],
    "size": 32,
    "epochs": 3,
    "seeds": 1,
    "false_alarm_rate": 0.3,
}
_TINY = {"dataset": "pairs", "size": 16, "seeds": 1, "epochs": 1, "model": "compact"}
TINY_JOBS = {
    kind: _TINY | {"kind": kind} | own
    for kind, own in {
        "train": {},
        "distil": {"student_steps": 4},
        "simulate": {"start": 10, "budget": 20, "arms": {"default": {}}},
        "compare": {"real_defects": 4, "false_alarm_rate": 0.4},
        "cluster": {"model": "autoencoder_kmeans"},
    }.items()
}
"""One of each kind that trains a model."""

needs_namespaces = pytest.mark.skipif(
    subprocess.run("unshare -rmn true", shell=True, capture_output=True).returncode != 0,
    reason="this machine does not allow user, mount and network namespaces",
)


def assignment(values):
    job = load_job(values)
    dataset = Dataset.open(job.dataset)
    job.check(dataset)
    return JobRun.create(job, dataset)


def finish_inline(work):
    for unit in sorted(work.unfinished(), key=lambda unit: unit.stage):
        work.execute(unit, torch.device("cpu"))
    work.run.set_state(RunState(status="finished", metrics=write_report(work).metrics))
    return work.run


def run_inline(values):
    """A whole run in this process, without Ray."""
    return finish_inline(assignment(values))


def learnt(run):
    """Every generator, synthetic image, model and threshold of a run."""
    files = [file for unit in (run.folder / "units").children() for file in unit.children()]
    kept = [f for f in files if f.name.endswith(".safetensors") or f.name == "images.parquet"]
    return {file.parts[-2:]: file.read_bytes() for file in kept}


def with_inverted(monkeypatch, rows):
    pixels = Dataset.pixels

    def tampered(dataset, preprocessing):
        found = np.array(pixels(dataset, preprocessing))
        found[rows] = 255 - found[rows]
        return found

    monkeypatch.setattr(Dataset, "pixels", tampered)


def command(*arguments, timeout=600, **options):
    line = [sys.executable, "-m", "defectfarm", *map(str, arguments)]
    return subprocess.run(
        line, capture_output=True, text=True, cwd=ROOT, timeout=timeout, **options
    )


@contextmanager
def background(line, **options):
    """A process that ends with the block, however it takes being asked to."""
    with subprocess.Popen(line, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()


def write_image(path, seed=0, shape=(24, 24)):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def wait_for(condition, seconds=120, ignoring=()):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(ignoring):
            if found := condition():
                return found
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def free_port():
    """Below the range that the system hands out, where a starting Ray could take it first."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(10_000))) as probe,
        ):
            return probe.getsockname()[1]


def write_classes(folder, count, classes=2):
    """A manifest's rows, for noisy images of one pattern a class. The classes take turns."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(200, size=(classes, 4, 4)).repeat(4, 1).repeat(4, 2)
    for number in range(count):
        pixels = patterns[number % classes] + rng.integers(20, size=(16, 16))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    rows = [(f"{number}.png", f"class{number % classes}") for number in range(count)]
    return pd.DataFrame(rows, columns=["image", "label"])
