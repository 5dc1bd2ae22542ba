"""What an algorithm is told about where it runs. Nothing here knows Ray."""

import io
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
import torch.distributed as dist

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset
from defectfarm.training.batcher import ModelBatcher
from defectfarm.training.crops import ArrayCrops, Crops
from defectfarm.workspace.storage import Location

StateDict = dict[str, Any]
"""Tensors and plain values only: checkpoints are loaded without running any code."""

Milestone = Callable[[float, Callable[[], dict[str, float]]], None]
"""Takes the share that is done and a way to get validation scores, should a sweep want them."""


@dataclass
class TrainContext:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    world_size: int = 1
    progress: Callable[[str, float | None], None] = lambda message, share: None
    """Takes a line for people, and the share of the unit that is done if that is known."""
    checkpoint: Location | None = None
    checkpoint_seconds: float = 60
    milestone: Milestone = lambda share, scores: None
    batcher: ModelBatcher | None = None
    stage_progress: Callable[[str, float], None] = lambda message, share: None
    """As `progress`, for a long stage, with the share of that stage alone."""
    free_cores: Callable[[], int] = lambda: 0
    """How many cores of this machine nobody has reserved."""
    _saved_at: float = field(default_factory=time.monotonic, init=False)

    def alone(self) -> Self:
        """For side work that this rank does by itself, with no checkpoint."""
        return replace(self, rank=0, world_size=1, checkpoint=None)

    def lanes(self) -> int:
        """How many calls `map` can work on at once."""
        if self.device.type != "cpu" or self.batcher:
            return 1
        return 1 + self.free_cores() // torch.get_num_threads()

    def map[A, B](self, work: Callable[[A], B], items: Sequence[A], lanes: int = 0) -> list[B]:
        """Each call keeps its usual threads, so the results do not depend on the free cores."""
        if (lanes := min(lanes or self.lanes(), len(items))) < 2:
            return [work(item) for item in items]
        with ThreadPoolExecutor(lanes) as threads:
            return list(threads.map(work, items))

    def decided(self, name: str, decide: Callable[[], Any]) -> Any:
        """A choice in plain values that all ranks share, and that holds when a unit goes on."""
        file = self.checkpoint and self.checkpoint.parent / f"{name}.json"
        found = [json.loads(file.read_bytes()) if file and file.exists() else decide()]
        if self.world_size > 1:
            dist.broadcast_object_list(found, 0, device=self.device)
        if file and self.rank == 0:
            file.write_bytes(json.dumps(found[0]).encode())
        return found[0]

    def restore(self) -> StateDict | None:
        if self.checkpoint is None or not self.checkpoint.exists():
            return None
        file = io.BytesIO(self.checkpoint.read_bytes())
        return dict(torch.load(file, map_location="cpu", weights_only=True))

    def save_if_due(self, make_state: Callable[[], StateDict]) -> None:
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

    def average(self, tensors: list[torch.Tensor]) -> None:
        """Replaces each with its mean over all ranks."""
        if self.world_size > 1:
            joined = torch.cat([tensor.flatten() for tensor in tensors]) / self.world_size
            dist.all_reduce(joined)
            for tensor, mean in zip(
                tensors, joined.split([t.numel() for t in tensors]), strict=True
            ):
                tensor.copy_(mean.view(tensor.shape))

    def gather(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Every rank's, in order of rank."""
        gathered = [tensor.clone() for _ in range(self.world_size)]
        if self.world_size > 1:
            dist.all_gather(gathered, tensor)
        return gathered

    def wait_for_all(self) -> None:
        # Reading the result is what makes a GPU's worker wait.
        self.gather(torch.zeros(1, device=self.device))[-1].item()

    def share(self, batch: torch.Tensor, axis: int = 0) -> torch.Tensor:
        """This rank's part of a batch that every rank has drawn alike."""
        return batch[(slice(None),) * axis + (slice(self.rank, None, self.world_size),)]

    def crops(self, dataset: Dataset, preprocessing: Preprocessing) -> Crops:
        """Units that run side by side share one copy on the device."""
        held = self.batcher.held if self.batcher else {}
        if (key := dataset.pixels_key(preprocessing)) not in held:
            held[key] = ArrayCrops.of(dataset, preprocessing, self.device)
        crops: Crops = held[key]
        return crops
