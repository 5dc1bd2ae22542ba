"""Every kind of job and every model keeps its tensors on the right device."""

from contextlib import suppress

import numpy as np
import pytest
import torch

from defectfarm.experiments.kinds import WORKING_KINDS
from defectfarm.experiments.sweep.records import Trial
from defectfarm.experiments.sweep.trial import run_trial
from defectfarm.models import backbones
from defectfarm.models.anomaly.base import AnomalyDetector
from defectfarm.models.classifiers import model_selection
from defectfarm.models.classifiers.compact import Compact
from defectfarm.models.registry import DETECTOR_PREFIX, DETECTORS, MODELS, build
from defectfarm.registry.trained import to_safetensors
from defectfarm.training import crops as crops_module
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.inputs import FitInputs, Shape
from tests.gpus.pretend_cuda import WrongDeviceError, pretend_cuda
from tests.helpers import QUICK_SWEEP, QUICK_SYNTHESIS, TINY_GENERATOR, TINY_JOBS, assignment
from tests.untrained_weights import TINY_CNN

GENERATOR = {"generator": TINY_GENERATOR | {"pairs": 8, "gamma": 1}, "synthetic_images": 4}
JOBS = TINY_JOBS | {
    "synthesize": QUICK_SYNTHESIS
    | {"dataset": "pairs", "synthetic_images": 4}
    | {"generator": TINY_GENERATOR | {"pairs": 4, "beta": 1, "gamma": 1}},
    "augmentations": TINY_JOBS["compare"]
    | GENERATOR
    | {"augmentations": ["paste+classic+cyclegan"], "size": 32, "paper_protocol": True}
    | {"model": "autoencoder_kmeans"},
    "heatmaps": TINY_JOBS["compare"] | {"dataset": "epoxy", "model": "default", "good_images": 4},
    "frozen teacher": TINY_JOBS["distil"] | {"model": TINY_CNN},
    "frozen simulation": TINY_JOBS["simulate"] | {"model": TINY_CNN},
    "stack": TINY_JOBS["simulate"] | {"seeds": 2, "stack": 2, "precision": "float32"},
    "stack in auto": TINY_JOBS["simulate"] | {"seeds": 2, "stack": 2},
}


@pytest.fixture
def cuda(pairs, epoxy, untrained_weights, nothing_screened_out, monkeypatch, tmp_path):
    monkeypatch.setenv("DEFECTFARM_CACHE", str(tmp_path))
    monkeypatch.setenv("DEFECTFARM_SHARED_CACHE_GB", "0")
    # A GPU's batches and a real trial would take a CPU minutes.
    monkeypatch.setitem(backbones._BATCH, "cuda", 2)
    monkeypatch.setattr(model_selection, "_EPOCHS", 1)
    monkeypatch.setattr(model_selection, "_STEPS", 1)
    with pretend_cuda() as device:
        yield device


def finish(work, device):
    for stage in work.stages():
        for units in [stage] if work.job.side_by_side() > 1 else [[unit] for unit in stage]:
            work.execute_together(units, device)
    assert not work.unfinished()
    assert {unit.details["device"] for unit in work.run.finished_units()} == {"cuda"}


@pytest.mark.parametrize("name", [*MODELS, TINY_CNN, *(DETECTOR_PREFIX + n for n in DETECTORS)])
def test_a_model_learns_answers_and_is_stored(name, cuda):
    pixels = np.random.default_rng(0).integers(256, size=(6, 16, 16, 1), dtype=np.uint8)
    crops, rows = ArrayCrops(torch.from_numpy(pixels), cuda), np.arange(6)
    model = build(name, Shape(1, 16, 2), {"epochs": 1, "batch_size": 6}, device=cuda)
    model.load_pretrained()
    model.fit(FitInputs(crops, rows, rows % 2), TrainContext(cuda))
    assert np.isfinite(model.predict(crops, rows[:1])).all()
    if isinstance(model, AnomalyDetector):
        assert np.isfinite(model.margins(crops, rows, TrainContext(cuda))).all()
    assert all(tensor.is_cuda for tensor in model.state_dict().values())
    assert to_safetensors(model.learnt_weights())


def test_every_kind_of_job_is_listed():
    assert {job["kind"] for job in JOBS.values()} == set(WORKING_KINDS)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_finishes(name, cuda):
    finish(assignment(JOBS[name]), cuda)


def test_a_sweeps_trial_finishes(cuda):
    work, trial = assignment(QUICK_SWEEP | {"dataset": "pairs"}), Trial(number=0, params={})
    result = run_trial(
        work,
        trial,
        lambda part, unit, milestone: part.execute(unit, cuda, milestone=milestone),
        lambda share, so_far: None,
    )
    assert (result.state, result.error or None) == ("complete", None)


@pytest.mark.parametrize("name", ["train", "simulate", "cluster", "synthesize"])
def test_a_job_goes_on_from_its_checkpoint_on_streamed_crops(name, cuda, monkeypatch):
    monkeypatch.setattr(crops_module, "room_for_crops", lambda device: 0)
    own = {"generator": TINY_GENERATOR | {"pairs": 44}} if name == "synthesize" else {"epochs": 2}
    work, save = assignment(JOBS[name] | own | {"checkpoint_seconds": 0}), TrainContext.save_if_due

    def save_and_stop(context, state):
        save(context, state)
        raise InterruptedError

    with monkeypatch.context() as patch, suppress(InterruptedError):
        patch.setattr(TrainContext, "save_if_due", save_and_stop)
        finish(work, cuda)
    assert (work.run.unit_folder(work.unfinished()[0].name) / "checkpoint.pt").exists()
    finish(work, cuda)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda images: images - torch.zeros(1, 1, 1), "both the GPU and the CPU"),
        (lambda images: images.cpu(), "both the GPU and the CPU"),
        (lambda images: torch.from_numpy(images.numpy()), "NumPy"),
        (lambda images: torch.zeros(1)[images.flatten().long() * 0], "cannot index"),
        (lambda images: images.normal_(generator=torch.Generator()), "CPU generator"),
    ],
)
def test_a_planted_fault_fails_the_job(fault, cause, cuda, monkeypatch):
    images = Compact.images
    monkeypatch.setattr(Compact, "images", lambda self, pixels: fault(images(self, pixels)))
    with pytest.raises(WrongDeviceError, match=cause):
        finish(assignment(JOBS["train"]), cuda)
