"""A GPU that is reserved and missing, or full, or not reserved at all."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from defectfarm.errors import LimitError
from defectfarm.experiments.gpu_memory import explaining_a_full_gpu
from defectfarm.experiments.loading import load_job
from defectfarm.models.classifiers.compact import Compact
from defectfarm.registry import runtime
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import ONNX, Predictor
from defectfarm.training.devices import worker_device
from defectfarm.workspace.gpus import GpuError
from tests.helpers import QUICK_SIMULATION, QUICK_SYNTHESIS, QUICK_TRAINING, ROOT, run_inline

no_driver = pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="there is a real GPU")
gpu_build = pytest.mark.skipif(not runtime.can_use_a_gpu(), reason="there is no onnxruntime-gpu")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("DEFECTFARM_PRETEND_GPUS", raising=False)
    yield
    runtime.check_gpu.cache_clear()


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 gets onnxruntime-gpu")
def test_the_installed_onnx_runtime_has_cuda_and_finds_its_libraries():
    program = """
from defectfarm.registry import runtime
assert runtime.can_use_a_gpu()
runtime._runtime().preload_dlls()
print(open("/proc/self/maps").read())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "Failed to load" not in printed
    for library in ("cublas", "cudart", "cudnn", "curand"):
        assert f"/lib{library}.so" in printed


@no_driver
@gpu_build
def test_a_predictor_without_a_driver_says_so(promoted):
    with pytest.raises(GpuError, match=r"no driver is found.*driver 580 or newer"):
        Predictor.open(Bundle.open("wafers"), gpu=True)


@no_driver
@gpu_build
def test_onnx_runtime_does_not_turn_to_the_cpu(promoted, monkeypatch):
    monkeypatch.setattr(runtime.gpus, "check_driver", lambda cuda: None)
    with pytest.raises(GpuError, match="cannot load its CUDA provider"):
        Predictor.open(Bundle.open("wafers"), gpu=True)


def test_a_gpu_gets_large_batches_and_the_same_answers(promoted, monkeypatch):
    monkeypatch.setenv("DEFECTFARM_PRETEND_GPUS", "1")
    content = Bundle.open("wafers").read(ONNX)
    on_cpu, on_gpu = runtime.OnnxModel(content), runtime.OnnxModel(content, gpu=True)
    assert (on_cpu.batch, on_gpu.batch) == (4, 512)
    pixels = np.random.default_rng(0).integers(256, size=(600, 32, 32, 1), dtype=np.uint8)
    pixels = pixels.repeat(Bundle.open("wafers").record.preprocessing.planes, 3)
    assert on_gpu.run(pixels)["logits"] == pytest.approx(on_cpu.run(pixels)["logits"], abs=1e-4)


@no_driver
def test_a_worker_that_reserved_a_missing_gpu_says_why():
    with pytest.raises(GpuError, match=r"(no driver is found|without CUDA).*gpus_per_worker=0"):
        worker_device(True)


def test_a_worker_that_reserved_no_gpu_sees_none():
    assert worker_device(False) == torch.device("cpu")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""


ON_A_MISSING_GPU = """
import sys
from defectfarm import api
from defectfarm.farm import predicting
from defectfarm.farm.startup import private_ray
from defectfarm.registry import batch
from defectfarm.workspace.gpus import GpuError

batch.ROWS_WORTH_RAY = predicting.LARGE_MODEL_BYTES = 0
with private_ray(num_cpus=1, num_gpus=1):
    for work in (lambda: api.run({job}), lambda: api.predict("wafers", sys.argv[1])):
        try:
            work()
        except GpuError as error:
            print(error)
"""


@pytest.mark.slow
@no_driver
@gpu_build
def test_a_job_and_predict_fail_on_a_reserved_gpu_that_is_missing(promoted, manifest):
    command = [sys.executable, "-c", ON_A_MISSING_GPU.format(job=QUICK_TRAINING), manifest]
    job, predict = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert "cannot be used" in job
    assert "gpus_per_worker=0" in job
    assert "no driver is found" in predict


def fill_the_gpu(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def test_a_job_on_a_full_gpu_says_what_to_lower(wafers, monkeypatch):
    monkeypatch.setattr(Compact, "learn", fill_the_gpu)
    with pytest.raises(LimitError, match=r"Lower batch_size or size \(now 32\)\.$"):
        run_inline(QUICK_TRAINING)


@pytest.mark.parametrize(
    ("job", "advice"),
    [
        (QUICK_SIMULATION | {"stack": 8}, r"Lower stack \(now 8\).*raise gpus_per_worker"),
        (QUICK_SYNTHESIS, r"Lower generator\.batch_size \(now 4\) or generator\.size"),
    ],
)
def test_the_advice_follows_the_job(job, advice):
    with pytest.raises(LimitError, match=advice), explaining_a_full_gpu(load_job(job)):
        fill_the_gpu()
