"""What an algorithm is told about where it runs. Nothing here knows Ray."""

import io
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist

from defectfarm.workspace.storage import Location

State = dict[str, Any]
"""Tensors and plain values only: checkpoints are loaded without running any code."""

Precision = Literal["auto", "float32"]


@dataclass
class Worker:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    world_size: int = 1
    progress: Callable[[str], None] = lambda message: None
    checkpoint: Location | None = None
    checkpoint_seconds: float = 60
    _saved_at: float = field(default_factory=time.monotonic, init=False)

    def restore(self) -> State | None:
        if self.checkpoint is None or not self.checkpoint.exists():
            return None
        file = io.BytesIO(self.checkpoint.read_bytes())
        return dict(torch.load(file, map_location="cpu", weights_only=True))

    def save_if_due(self, make_state: Callable[[], State]) -> None:
        """All ranks call this at the same points, and all run `make_state` or none does."""
        if self.checkpoint is None:
            return
        due = torch.tensor(float(time.monotonic() - self._saved_at >= self.checkpoint_seconds))
        if self.world_size > 1:
            dist.broadcast(due := due.to(self.device), 0)
        if due:
            state = make_state()
            if self.rank == 0:
                torch.save(state, file := io.BytesIO())
                self.checkpoint.write_bytes(file.getvalue())
            self._saved_at = time.monotonic()

    def share(self, batch: torch.Tensor) -> torch.Tensor:
        """This rank's part of a batch that every rank has drawn alike."""
        return batch[self.rank :: self.world_size]


def mixed_precision(device: torch.device, precision: Precision = "auto") -> torch.autocast:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native and precision == "auto")


def random_stream(*keys: int) -> torch.Generator:
    """Draws that depend only on `keys`, so they are the same on any device and after a restart."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
