"""The one pass over a source's images: it measures each, and packs it when importing.

Worker processes import this, so it stays clear of pandas.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from defectfarm.data import images
from defectfarm.data.borders import NO_BORDER, Border
from defectfarm.data.extremes import Extremes, extremes, full_scale
from defectfarm.data.frames import Loaded, content_hash, read_ahead, read_frame
from defectfarm.errors import UserError
from defectfarm.workspace.machine import cores
from defectfarm.workspace.progress import with_progress
from defectfarm.workspace.storage import Location

THUMBNAIL_SIDE = 16
_SHARD_BYTES = 32 * 2**20
_FRAMES_A_TASK = 512
_USUAL_SECONDS = 1e-4
_SECONDS_A_PROCESS = 0.25
"""Less decoding than this does not pay for starting one. Threads wait for the interpreter."""


class FrameFacts(NamedTuple):
    frame: str = ""
    """A hash of its content."""
    width: int = 0
    height: int = 0
    colour: bool = False
    depth: str = "uint8"
    darkest: float = np.nan
    brightest: float = np.nan
    darkest_signal: float = np.nan
    brightest_signal: float = np.nan
    thumbnail: bytes = b""
    is_page: bool = False
    shard: str = ""
    error: str = ""


def scan(
    frames: Sequence[tuple[str, int]], shards: Location | None = None, border: Border = NO_BORDER
) -> list[FrameFacts]:
    """Of each path and page, inside the border. With `shards`, they are packed into that folder."""
    from joblib import Parallel, delayed  # slow to import, and `predict` does not need it

    processes = max(1, min(cores(), int(_decoding_seconds(frames) / _SECONDS_A_PROCESS)))
    size = _FRAMES_A_TASK if processes == 1 else len(frames) // (4 * processes) + 1
    size, surroundings = min(size, _FRAMES_A_TASK), (Path.cwd(), dict(os.environ))
    # joblib keeps its processes from an earlier call only while these arguments are the same.
    pool = Parallel(processes, return_as="generator", initializer=_enter, initargs=surroundings)
    parts = pool(
        delayed(_scan)(frames[start : start + size], shards, start, border)
        for start in range(0, len(frames), size)
    )
    import_module("scipy.spatial")  # the audit needs it next, and the workers are still starting
    return [facts for part in with_progress(parts, len(frames), "read", len) for facts in part]


def _decoding_seconds(frames: Sequence[tuple[str, int]]) -> float:
    """From the quickest of the first few that can be read, as the very first loads libraries."""
    seconds = []
    for frame in frames[:4] if len(frames) >= 16 else ():
        with suppress(UserError):
            seconds.append(timeit(partial(read_frame, *frame), number=1))
    return len(frames) * min(seconds, default=_USUAL_SECONDS)


def _enter(folder: Path, environment: dict[str, str]) -> None:
    """Paths may be relative, and the environment says how to reach a bucket."""
    os.chdir(folder)
    os.environ.update(environment)


def _scan(
    frames: Sequence[tuple[str, int]], shards: Location | None, first: int, border: Border
) -> list[FrameFacts]:
    read_ahead(path for path, _ in frames)
    found: list[FrameFacts] = []
    packed: dict[str, bytes] = {}
    shard, size = f"{first}", 0
    for number, (path, page) in enumerate(frames, first + 1):
        try:
            loaded = read_frame(path, page)
            content = loaded.packed()
            place = f"{shards.name}/{shard}" if shards else ""
            found.append(_measure(loaded, content, place, border))
            packed[found[-1].frame], size = content, size + len(content)
        except UserError as error:
            found.append(FrameFacts(error=str(error)))
        if size >= _SHARD_BYTES or number == first + len(frames):
            if shards and packed:
                _write_shard(packed, shards / f"{shard}.parquet")
            packed, shard, size = {}, f"{number}", 0
    return found


def _measure(loaded: Loaded, content: bytes, shard: str, border: Border) -> FrameFacts:
    frame = loaded.frame
    height, width = frame.shape[:2]
    if border and (inside := border.inside(frame)).size:  # the survey refuses an empty one
        frame = np.ascontiguousarray(inside)
    found = extremes(frame)
    return FrameFacts(
        content_hash(content), width, height, images.is_colour(frame),
        _name_of(frame.dtype),
        *found, _thumbnail(frame, found), loaded.file is None, shard,
    )  # fmt: skip


@cache
def _name_of(kind: np.dtype[np.generic]) -> str:
    """NumPy works it out anew each time, which a small frame's import would feel."""
    return kind.name


def _thumbnail(frame: images.Frame, found: Extremes) -> bytes:
    plane = frame[..., frame.shape[2] // 2]
    if frame.dtype != np.uint8:
        # Under a far brighter marker, all frames would look black and so alike.
        is_outshone = 4 * found.brightest_signal < found.brightest
        brightest = found.brightest_signal if is_outshone else found.brightest
        scale = 255 / full_scale(brightest, frame.dtype.kind != "f")
        if frame.dtype.kind == "u" and not is_outshone:
            plane = np.multiply(plane, scale, dtype=np.float32).astype(np.uint8)
        else:
            with np.errstate(all="ignore"):
                greys = np.multiply(plane, scale, dtype=np.float32)
                plane = np.fmin(np.fmax(greys, 0, greys), 255, greys).astype(np.uint8)
    image = Image.frombuffer("L", (plane.shape[1], len(plane)), np.ascontiguousarray(plane))
    side = THUMBNAIL_SIDE
    return image.resize((side, side), Image.Resampling.BOX, reducing_gap=2).tobytes()


def _write_shard(packed: dict[str, bytes], location: Location) -> None:
    # `pa.array` would import pandas.
    def column(values: list[bytes], kind: pa.DataType) -> pa.Array:
        offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
        return pa.Array.from_buffers(kind, len(values), buffers)

    frames = column([frame.encode() for frame in packed], pa.large_string())
    table = pa.Table.from_arrays(
        [frames, column(list(packed.values()), pa.large_binary())], ["frame", "content"]
    )
    file = pa.BufferOutputStream()
    pq.write_table(table, file, compression="lz4", use_dictionary=False, write_statistics=False)
    location.write_bytes(file.getvalue())
