"""Turns a GPU's lack of memory into an error that names the settings of the job to change."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from defectfarm.errors import LimitError
from defectfarm.experiments.job import Job

# Only torch's own allocator raises `OutOfMemoryError`. The driver, cuBLAS and cuDNN give a text.
_SIGNS = re.compile(r"CUDA (\w+ )?(error: )?out of memory|CU\w+_(ALLOC|DEVICE_ALLOCATION)_FAILED")
_KEYS = ("stack", "batch_size", "images", "good_images", "synthetic_images", "size")
_GENERATOR_KEYS = ("batch_size", "size", "width")


@contextmanager
def explaining_a_full_gpu(job: Job) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not _SIGNS.search(str(error)):
            raise
        raise LimitError(f"The GPU ran out of memory. {_advice(job)}") from error


def _advice(job: Job) -> str:
    settings = job.resolved()
    generator = settings.get("generator", {})
    found = {f"generator.{key}": generator[key] for key in _GENERATOR_KEYS if key in generator}
    found |= {key: settings[key] for key in _KEYS if key in settings}
    named = [
        f"{key} (now {value})" if isinstance(value, int) else key
        for key, value in found.items()
        if value != 1
    ]
    advice = f"Lower {' or '.join(named)}."
    if (job.gpus_per_worker or job.data_parallel) < 1:
        advice += " Or raise gpus_per_worker, so that fewer workers share a GPU."
    return advice
