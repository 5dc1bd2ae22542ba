"""Runs each kind of work on a device and on the CPU, and measures how far the two differ.

Each function yields the name of a check, its gap and the gap that is allowed.
"""

import os
import tempfile
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch

from defectfarm.errors import LimitError
from defectfarm.evaluation.calibration import softmax
from defectfarm.experiments.execution import JobRun
from defectfarm.experiments.gpu_memory import explaining_a_full_gpu
from defectfarm.experiments.loading import load_job
from defectfarm.models.registry import DETECTOR_PREFIX, build
from defectfarm.registry.export import to_onnx
from defectfarm.registry.runtime import OnnxModel, can_use_a_gpu
from defectfarm.registry.trained import TrainedModel
from defectfarm.synthesis.cyclegan.config import CycleGanConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.inputs import FitInputs, Shape
from tests.benchmarks import cyclegan_speed
from tests.benchmarks.harness import show

CPU = torch.device("cpu")
# Adam turns a rounding difference in a tiny gradient into a whole step, so runs drift a little.
TOLERANCE = 0.02
SIZE = 32
JOB = {"dataset": "wafers", "model": "compact", "size": SIZE, "precision": "float32"}


@contextmanager
def no_cached_features():
    """Otherwise one device would read the features that the other computed."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, DEFECTFARM_CACHE=folder),
    ):
        yield


def crops_on(device, dataset):
    return ArrayCrops(torch.tensor(dataset.pixels(dataset.preprocessing("auto", SIZE))), device)


def scored_rows(dataset):
    return dataset.labelled("validation")[:64]


def fitted(name, dataset, crops, precision="float32"):
    rows, classes = dataset.labelled("train")[:96], len(dataset.record.classes)
    labels = dataset.labels[rows]
    if name.startswith(DETECTOR_PREFIX):
        rows, labels, classes = rows[:24], np.arange(24) % 2, 2
    shape = Shape(crops.crop_shape[-1], SIZE, classes)
    model = build(name, shape, {"epochs": 2, "precision": precision}, device=crops.device)
    model.load_pretrained()
    taught = ArrayCrops(crops[rows].cpu(), crops.device)
    taught.streams = crops.streams
    model.fit(FitInputs(taught, np.arange(len(rows)), labels), TrainContext(crops.device))
    return model


def logits(name, dataset, device, precision="float32", streams=False):
    crops = crops_on(device, dataset)
    crops.streams = streams
    with no_cached_features():
        return fitted(name, dataset, crops, precision).predict(crops, scored_rows(dataset))


def classifier(name, dataset, device):
    """Of the probabilities."""
    expected = softmax(logits(name, dataset, CPU))
    for way, options, allowed in (
        ("in float32", {}, TOLERANCE),
        ("in auto", {"precision": "auto"}, 3 * TOLERANCE),
        ("on streamed crops", {"streams": True}, TOLERANCE),
    ):
        found = softmax(logits(name, dataset, device, **options))
        yield f"{name} {way}", np.abs(found - expected).mean(), allowed


def fine_tuning(name, dataset, device):
    """Of the logits, as a share of their size. They start at zero, so no learning scores 1."""
    expected = logits(name, dataset, CPU)
    seen = expected[0] > -1e3
    for precision, allowed in (("float32", 0.2), ("auto", 0.5)):
        gap = np.abs(logits(name, dataset, device, precision) - expected)[:, seen].mean()
        yield f"fine-tuning {name} in {precision}", gap / np.abs(expected[:, seen]).mean(), allowed


def detector(name, dataset, device):
    """Of the margins, as a share of their spread."""

    def margins(device):
        crops = crops_on(device, dataset)
        with no_cached_features():
            model = fitted(DETECTOR_PREFIX + name, dataset, crops)
            return model.margins(crops, dataset.labelled("train")[:24], TrainContext(device))

    expected = margins(CPU)
    gap = np.abs(margins(device) - expected).mean() / expected.std()
    yield f"the detector {name}", gap, 3 * TOLERANCE


def cyclegan(dataset, device):
    """Of the mean losses over ten steps, as a share of the CPU's."""
    settings = CycleGanConfig(size=32, pairs=40, learning_rate=2e-5)

    def losses(device, precision, graphs=False):
        log = cyclegan_speed.train(settings, device, precision, graphs=graphs)
        return np.array(list(log.losses[0].values()))

    expected = losses(CPU, "float32")
    for precision, graphs in (("float32", False), ("auto", False), ("auto", True)):
        gap = np.abs(losses(device, precision, graphs) / expected - 1).max()
        yield f"cyclegan in {precision}, cuda_graphs={graphs}", gap, 3 * TOLERANCE


def finished(job, dataset, device, together=False):
    work = JobRun.create(load_job(job), dataset)
    for stage in work.stages():
        for units in [stage] if together else [[unit] for unit in stage]:
            work.execute_together(units, device)
    return work


def stack(name, dataset, device):
    """Of the probabilities of two seeds after one round, trained as one on the device."""
    job = JOB | {"kind": "simulate", "model": name, "epochs": 6, "seeds": 2, "rounds": 1}
    job |= {"arms": {"one": {}}, "start": 64}

    def probabilities(device, together, **settings):
        work = finished(job | settings, dataset, device, together)
        return np.array([answers(work, unit.name) for unit in work.job.units(dataset)])

    expected = probabilities(CPU, False)
    for precision, graphs in (("float32", False), ("auto", False), ("auto", True)):
        found = probabilities(device, True, precision=precision, cuda_graphs=graphs)
        check = f"a stack of {name} in {precision}, cuda_graphs={graphs}"
        yield check, np.abs(found - expected).mean(), 3 * TOLERANCE


def answers(work, unit):
    """From the stored model, on the CPU."""
    model = TrainedModel.load(work.run.unit_folder(unit)).classifier
    return softmax(model.predict(crops_on(CPU, work.dataset), scored_rows(work.dataset)))


def distillation(dataset, device):
    """Of the student's probabilities."""
    job = JOB | {"kind": "distil", "epochs": 1, "student_steps": 20}
    expected = answers(finished(job, dataset, CPU), "pupil-seed0")
    for precision in ("float32", "auto"):
        found = answers(finished(job | {"precision": precision}, dataset, device), "pupil-seed0")
        yield f"distillation in {precision}", np.abs(found - expected).mean(), 3 * TOLERANCE


def inference(name, dataset, device):
    """The largest gap in probability from the exported model on the CPU."""
    crops, rows = crops_on(device, dataset), scored_rows(dataset)[:16]
    with no_cached_features():
        model = fitted(name, dataset, crops).eval()
    with torch.no_grad():
        found = {"torch": model(model.images(crops[rows])).cpu().numpy()}
    onnx, pixels = to_onnx(model.cpu()), crops[rows].cpu().numpy()
    if device.type == "cuda" and can_use_a_gpu():
        found["ONNX Runtime"] = OnnxModel(onnx, gpu=True).run(pixels)["logits"]
    else:
        show(check=f"inference of {name} in ONNX Runtime", skipped="no GPU, or no onnxruntime-gpu")
    expected = softmax(OnnxModel(onnx, threads=2).run(pixels)["logits"])
    for library, values in found.items():
        yield f"inference of {name} in {library}", np.abs(softmax(values) - expected).max(), 2e-3


def rare_defect_jobs(dataset, device):
    """Of the number of units that finish."""
    generator = {"size": SIZE, "width": 4, "blocks": 1, "pairs": 40}
    rare = {"dataset": "wafers", "good": dataset.table.label.mode()[0], "real_defects": 2}
    rare |= {"synthetic_images": 16, "good_images": 32, "generator": generator, "seeds": 1}
    rare |= {"restorer_steps": 5}
    compare = JOB | rare | {"epochs": 1, "false_alarm_rate": 0.5}
    for job in (
        rare | {"kind": "synthesize"},
        rare | {"kind": "synthesize", "method": "transplant"},
        compare | {"kind": "compare", "augmentations": "transplant"},
        compare | {"kind": "compare", "augmentations": ["paste", "classic+enhanced_cyclegan"]},
        JOB | {"kind": "cluster", "model": "autoencoder_kmeans", "epochs": 1, "images": 64},
    ):
        yield f"the job {job['kind']}", len(finished(job, dataset, device).unfinished()), 0


def full_memory(dataset, device):
    """Whether the library's real error becomes advice."""
    if device.type == "cuda":
        try:
            with explaining_a_full_gpu(load_job(JOB | {"kind": "train"})):
                torch.empty(2**42, dtype=torch.uint8, device=device)
        except LimitError as error:
            yield "a full GPU names a setting", "batch_size" not in str(error), 0
