"""The precision and the memory layout that each device is fastest in."""

from typing import Literal

import torch

Precision = Literal["auto", "float32"]


def uses_bfloat16(device: torch.device, precision: Precision) -> bool:
    """Only where the hardware has it. Emulated, it is slower than float32."""
    if precision != "auto":
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(device: torch.device, precision: Precision = "auto") -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device, precision))


def channels_last[Module: torch.nn.Module](module: Module, device: torch.device | None) -> Module:
    """Moves it to `device`, in the memory layout that convolutions prefer."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module
