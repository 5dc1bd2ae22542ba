"""Runs an exported model in ONNX Runtime, on the CPU or on a GPU that the process has reserved."""

import io
import os
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from defectfarm.data.preprocessing import Pixels
from defectfarm.evaluation.cascade import cascaded
from defectfarm.evaluation.metrics import Floats
from defectfarm.workspace import gpus
from defectfarm.workspace.gpus import GpuError

LARGE_MODEL_BYTES = 20e6
"""Models with a backbone are larger than this, and the compact and the papers' networks smaller."""

INT8 = "int8"
"""A key in the metadata of a quantised model."""

_CPU_BATCH = 4  # larger ones fall out of a CPU's cache
_GPU_BATCH, _GPU_BATCH_OF_A_LARGE_MODEL = 512, 64
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    "use_tf32": 0,  # it would move the probabilities
    "cudnn_conv_algo_search": "HEURISTIC",  # the default times every algorithm at each batch size
    "arena_extend_strategy": "kSameAsRequested",  # others share the GPU
}
_OUT_OF_MEMORY = ("Failed to allocate memory", "out of memory", "_ALLOC_FAILED")


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read as the library loads
    import onnxruntime

    return onnxruntime


def can_use_a_gpu() -> bool:
    """Whether the installed build has CUDA. It opens no GPU."""
    return _CUDA in _runtime().get_available_providers()


@cache
def check_gpu() -> None:
    """Loads the CUDA libraries and runs a tiny model on the GPU, or says why it cannot."""
    if gpus.are_pretend():
        return
    if not can_use_a_gpu():
        is_shadowed = any(distributions(name="onnxruntime-gpu"))
        raise GpuError.because(
            f"the package onnxruntime {'has overwritten' if is_shadowed else 'is in place of'} "
            "onnxruntime-gpu. Uninstall both, and install onnxruntime-gpu"
        )
    gpus.check_driver(_runtime().cuda_version)
    # They lie in Python packages, where the system's loader does not look. It prints what fails.
    with redirect_stdout(io.StringIO()) as printed:
        _runtime().preload_dlls()
    if failure := printed.getvalue():
        raise GpuError.because(failure.partition("\n")[0])
    from onnxruntime.datasets import get_example

    try:
        session = _session(Path(get_example("sigmoid.onnx")).read_bytes(), 1, gpu=True)
        [given] = session.get_inputs()
        session.run(None, {given.name: np.zeros(given.shape, np.float32)})
    except GpuError:
        raise
    except Exception as error:  # the library's errors have no common base
        raise GpuError.because(error) from error


def _session(content: bytes, threads: int, gpu: bool) -> Any:
    options = _runtime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    providers = [(_CUDA, _CUDA_OPTIONS), _CPU] if gpu else [_CPU]
    # The library turns to the CPU by itself: on an error, and when CUDA's libraries do not load.
    session = _runtime().InferenceSession(content, options, providers, enable_fallback=False)
    if gpu and _CUDA not in session.get_providers():
        raise GpuError.because("ONNX Runtime cannot load its CUDA provider, and has logged why")
    return session


class OnnxModel:
    def __init__(self, content: bytes, threads: int = 0, gpu: bool = False) -> None:
        self.on_gpu = gpu and not gpus.are_pretend()
        self.batch = _CPU_BATCH
        """The most images that it runs at once."""
        if gpu:
            check_gpu()
            is_large = len(content) > LARGE_MODEL_BYTES
            self.batch = _GPU_BATCH_OF_A_LARGE_MODEL if is_large else _GPU_BATCH
        try:
            self._session = _session(content, threads, self.on_gpu)
        except Exception as error:
            if not self._has_filled_the_gpu(error):
                raise
            raise _no_room() from error
        if INT8 in self._session.get_modelmeta().custom_metadata_map:
            self.batch = 1  # rounding to 8 bits would magnify the least effect of a batch's shape
        self._outputs = [output.name for output in self._session.get_outputs()]

    @property
    def has_embedding(self) -> bool:
        return "embedding" in self._outputs

    def run(self, pixels: Pixels) -> dict[str, Floats]:
        """If a batch does not fit on the GPU, this and later ones are halved."""
        while True:
            size = self.batch
            batches = (pixels[start : start + size] for start in range(0, len(pixels), size))
            try:
                results = [self._session.run(None, {"pixels": batch}) for batch in batches]
            except Exception as error:
                if not self._has_filled_the_gpu(error):
                    raise
                if (tried := min(size, len(pixels))) == 1:
                    raise _no_room() from error
                self.batch = tried // 2
            else:
                columns = map(np.concatenate, zip(*results, strict=True))
                return dict(zip(self._outputs, columns, strict=True))

    def _has_filled_the_gpu(self, error: Exception) -> bool:
        return self.on_gpu and any(sign in str(error) for sign in _OUT_OF_MEMORY)


class Cascade(OnnxModel):
    """The student, with the teacher's logits where it is unsure. The embedding is the student's."""

    def __init__(
        self, student: bytes, teacher: bytes, below: float, threads: int = 0, gpu: bool = False
    ) -> None:
        super().__init__(student, threads, gpu)
        self._teacher, self._below = OnnxModel(teacher, threads, gpu), below

    def run(self, pixels: Pixels) -> dict[str, Floats]:
        outputs = super().run(pixels)
        logits = cascaded(
            outputs["logits"], lambda rows: self._teacher.run(pixels[rows])["logits"], self._below
        )
        return outputs | {"logits": logits}


def _no_room() -> GpuError:
    return GpuError.because(
        "it has no memory left for this model. Lower --replicas, or raise gpus_per_worker in the "
        "jobs that share the GPU"
    )
