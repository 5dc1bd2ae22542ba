"""Devices: their fastest precision and memory layout, and draws that are the same on all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch

from defectfarm.workspace import gpus
from defectfarm.workspace.gpus import GpuError

FloatPrecision = Literal["auto", "float32"]


def worker_device(has_gpu: bool) -> torch.device:
    """A worker calls this first. It gets the GPU that it reserved or an error, and no other GPU."""
    if not has_gpu or gpus.are_pretend():
        gpus.hide()
        return torch.device("cpu")
    try:
        return _opened_gpu()
    except GpuError as error:
        raise GpuError(f"{error} To run on CPUs, set gpus_per_worker=0.") from error


def _opened_gpu() -> torch.device:
    if torch.version.cuda is None:
        raise GpuError.because(f"torch {torch.__version__} is built without CUDA")
    gpus.check_driver(torch.version.cuda)
    try:
        device = torch.device("cuda", torch.cuda.current_device())
        # Only running a kernel shows that this torch has code for this card.
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability()
            cause = (
                f"{torch.cuda.get_device_name()} is sm_{major}{minor}, and torch "
                f"{torch.__version__} has code only for {', '.join(torch.cuda.get_arch_list())}"
            )
        raise GpuError.because(cause) from error
    return device


def uses_bfloat16(device: torch.device, precision: FloatPrecision) -> bool:
    """Only where the hardware has it. Emulated, it is slower than float32."""
    if precision != "auto":
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(device: torch.device, precision: FloatPrecision = "auto") -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device, precision))


def channels_last[Module: torch.nn.Module](module: Module, device: torch.device | None) -> Module:
    """Moves it to `device`, in the memory layout that convolutions prefer."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


def random_stream(*keys: int) -> torch.Generator:
    """Draws that depend only on `keys`, so they are the same on any device and after a restart."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For code that draws from torch's global generator, such as a layer's first weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
