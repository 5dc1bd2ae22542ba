"""Whether this process may use a GPU, and why it cannot. It needs neither torch nor Ray."""

import ctypes
import os
import socket

from defectfarm.errors import UserError

_OLDEST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA."""


class GpuError(UserError):
    """A GPU was reserved, and cannot be used."""

    @classmethod
    def because(cls, cause: object) -> "GpuError":
        return cls(
            f"A GPU is reserved on {socket.gethostname()}, and cannot be used: "
            f"{str(cause).strip().removesuffix('.')}."
        )


def are_pretend() -> bool:
    """Ray can be told of GPUs that do not exist, to rehearse a cluster's scheduling."""
    return os.environ.get("DEFECTFARM_PRETEND_GPUS") == "1"


def hide() -> None:
    """Ray shows every GPU to a worker that reserved none, and libraries open what they see."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def check_driver(cuda: str) -> None:
    """Checks that the driver runs a library that was built for this version of CUDA."""
    major = int(cuda.partition(".")[0])
    release = f" {_OLDEST_DRIVER[major]} or newer" if major in _OLDEST_DRIVER else ""
    needed = f"CUDA {major} needs NVIDIA's driver{release}"
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise GpuError.because(
            f"no driver is found ({error}). {needed}, and a container must be given the GPU"
        ) from error
    driver.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    if version.value // 1000 < major:
        found = f"{version.value // 1000}.{version.value % 1000 // 10}"
        raise GpuError.because(f"the driver supports only CUDA {found}. {needed}")
    if status := driver.cuInit(0):
        driver.cuGetErrorString(status, ctypes.byref(text := ctypes.c_char_p()))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise GpuError.because(
            f"the driver says {(text.value or b'').decode()!r} (error {status}), "
            f"with CUDA_VISIBLE_DEVICES={visible!r}"
        )
