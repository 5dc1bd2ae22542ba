"""Where every algorithm reads its crops. They stay on the device if they fit, and else stream."""

import hashlib
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from defectfarm.data.preprocessing import Pixels, Preprocessing
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.workspace.storage import Location

_SHARE_OF_A_GPU = 1 / 8
"""Four actors share a GPU by default, and their networks need room too."""
_SHARE_OF_RAM = 1 / 2
_BYTES_A_READ = {"cpu": 2**22, "cuda": 2**26}


class Crops(ABC):
    """8-bit crops, as rows × size × size × channels. `crops[rows]` gives some, on the device."""

    device: torch.device
    crop_shape: tuple[int, ...]
    streams: bool
    """Whether they are too many to stay on the device."""
    features_folder: Location | None = None
    """Where nodes share the features of these crops."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def names(self, rows: Rows) -> list[bytes]:
        """Equal crops have equal names, under which their features are cached."""

    @abstractmethod
    def _read(self, rows: Tensor) -> Tensor:
        """On the device, or on the host if they stream."""

    def __getitem__(self, rows: Rows | Tensor) -> Tensor:
        return self._read(torch.as_tensor(rows)).to(self.device)

    def batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """The crops of each batch of rows. While one read is in use, a thread fetches the next."""
        if not batches:
            return
        a_batch = max(1, batches[0].numel()) * math.prod(self.crop_shape)
        count = max(1, _BYTES_A_READ[self.device.type] // a_batch)
        groups = [batches[start : start + count] for start in range(0, len(batches), count)]
        reads = [torch.cat([rows.flatten() for rows in group]) for group in groups]
        fetched = self._prefetched(reads) if self.streams else map(self._read, reads)
        for group, pixels in zip(groups, fetched, strict=True):
            parts = pixels.to(self.device, non_blocking=True).split([r.numel() for r in group])
            for rows, part in zip(group, parts, strict=True):
                yield part.view(*rows.shape, *self.crop_shape)

    def _prefetched(self, reads: list[Tensor]) -> Iterator[Tensor]:
        def fetch(rows: Tensor) -> Tensor:
            pixels = self._read(rows)
            return pixels.pin_memory() if self.device.type == "cuda" else pixels

        with ThreadPoolExecutor(1) as thread:
            ahead = thread.submit(fetch, reads[0])
            for rows in reads[1:]:
                ready, ahead = ahead.result(), thread.submit(fetch, rows)
                yield ready
            yield ahead.result()


class ArrayCrops(Crops):
    """Those of one array. On a CPU it is never copied, so a mapped file stays shared."""

    def __init__(
        self,
        pixels: Tensor,
        device: torch.device | None = None,
        names: Callable[[Rows], list[bytes]] | None = None,
    ) -> None:
        self._pixels, self._names, self.device = pixels, names, device or pixels.device
        self.crop_shape = tuple(pixels.shape[1:])
        self.streams = not pixels.is_cuda and pixels.nbytes > room_for_crops(self.device)

    @classmethod
    def of(cls, dataset: Dataset, preprocessing: Preprocessing, device: torch.device) -> Crops:
        mapped = dataset.pixels(preprocessing)
        # torch warns that the array is read-only. Only copies of its rows are handed out.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            pixels = torch.from_numpy(mapped)
        crops = cls(pixels, device, partial(dataset.crop_names, preprocessing))
        crops.features_folder = dataset.features_folder
        return crops

    def __len__(self) -> int:
        return len(self._pixels)

    def names(self, rows: Rows) -> list[bytes]:
        if self._names:
            return self._names(rows)
        return [hashlib.sha256(crop.data).digest() for crop in self[rows].cpu().numpy()]

    @cached_property
    def _held(self) -> Tensor:
        """Moved on first use, which never comes for a model whose features are cached."""
        return self._pixels if self.streams else self._pixels.to(self.device)

    def _read(self, rows: Tensor) -> Tensor:
        return self._held.index_select(0, rows.to(self._held.device))


class LazyCrops(Crops):
    """Some rows of a data set, numbered from 0, on the CPU. They are decoded on first use."""

    device = torch.device("cpu")
    streams = False

    def __init__(self, dataset: Dataset, preprocessing: Preprocessing, rows: Rows) -> None:
        self._dataset, self._preprocessing, self._rows = dataset, preprocessing, rows
        self.crop_shape = (preprocessing.size, preprocessing.size, preprocessing.planes)
        self.features_folder = dataset.features_folder

    def __len__(self) -> int:
        return len(self._rows)

    def names(self, rows: Rows) -> list[bytes]:
        return self._dataset.crop_names(self._preprocessing, self._rows[rows])

    @cached_property
    def pixels(self) -> Pixels:
        return self._dataset.pixels_of(self._preprocessing, self._rows)

    def _read(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.pixels).index_select(0, rows)


class JoinedCrops(Crops):
    """Chosen rows of several sources, numbered one after another and not copied."""

    def __init__(self, parts: Sequence[tuple[Crops, Rows] | Crops]) -> None:
        self._parts = [p if isinstance(p, tuple) else (p, np.arange(len(p))) for p in parts]
        self._starts = np.cumsum([0, *(len(rows) for _, rows in self._parts)])
        self.device, self.crop_shape = self._parts[0][0].device, self._parts[0][0].crop_shape
        self.streams = any(crops.streams for crops, _ in self._parts)
        self.features_folder = self._parts[0][0].features_folder

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _by_part(self, rows: Rows) -> Iterator[tuple[Crops, Rows, Rows]]:
        """Each part, the places in `rows` that are its own, and its own numbers for them."""
        owners = self._starts.searchsorted(rows, "right") - 1
        for owner in np.unique(owners).tolist():
            (crops, own), places = self._parts[owner], np.flatnonzero(owners == owner)
            yield crops, places, own[rows[places] - self._starts[owner]]

    def names(self, rows: Rows) -> list[bytes]:
        found: dict[int, bytes] = {}
        for crops, places, own in self._by_part(rows):
            found |= zip(places.tolist(), crops.names(own), strict=True)
        return [found[place] for place in range(len(rows))]

    def _read(self, rows: Tensor) -> Tensor:
        device = "cpu" if self.streams else self.device
        pixels = torch.empty(len(rows), *self.crop_shape, dtype=torch.uint8, device=device)
        for crops, places, own in self._by_part(rows.cpu().numpy()):
            pixels[torch.from_numpy(places)] = crops._read(torch.from_numpy(own)).to(device)
        return pixels


def room_for_crops(device: torch.device) -> float:
    """The bytes that one array may take on the device."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return min(free / 2, total * _SHARE_OF_A_GPU)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _SHARE_OF_RAM
