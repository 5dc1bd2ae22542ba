"""Reads frames from image files and from the pages of stacks."""

import hashlib
import io
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from defectfarm.data import images
from defectfarm.data.images.failures import naming_failure
from defectfarm.errors import LimitError, UserError

if TYPE_CHECKING:
    from defectfarm.data.images.tiff import Tiff

_BYTES_AHEAD = 2**20


class _LastStack(threading.local):
    def __init__(self) -> None:
        self.key: tuple[str, int, int] | None = None
        self.stack: Tiff | None = None
        self.files = ExitStack()


_last = _LastStack()


class Loaded(NamedTuple):
    frame: images.Frame
    file: bytes | None
    """None for a page, which has no file of its own."""

    def packed(self) -> bytes:
        """As a data set stores it: the file byte for byte, or a page's pixels."""
        if self.file is None:
            np.save(buffer := io.BytesIO(), self.frame)
        return self.file or buffer.getvalue()


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def read_frame(path: str, page: int = 0) -> Loaded:
    """Pages count from 1. Without one, the file must hold a single image."""
    with _naming_failure(path):
        status = _status(path)
        if page and (stack := _stack(path, status)) is not None:
            with naming_failure():
                if stack.has_pages:
                    return Loaded(stack.page(page, path), None)
        if page > 1:
            raise UserError(f"{path} has no page {page}")
        if status.st_size > images.MAX_BYTES:
            raise LimitError(f"the image is larger than {images.MAX_BYTES // 2**20} MB")
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123, for speed
            content = file.readall()
    return Loaded(images.decode(content), content)


def read_ahead(paths: Iterable[str]) -> None:
    """Asks the disk for all of them at once. Waiting for each takes as long as decoding it."""
    for path in dict.fromkeys(paths):
        with suppress(OSError, ValueError, AttributeError):
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(file, 0, _BYTES_AHEAD, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(file)


def frame_size(path: str) -> tuple[int, int]:
    """The upright frame's width and height, from its header alone."""
    with _naming_failure(path):
        _status(path)
        with open(path, "rb") as file:  # noqa: PTH123, for speed
            return images.size_of(file)


def page_count(path: str) -> int:
    """0 if the file cannot be read."""
    with suppress(UserError), _naming_failure(path), naming_failure():
        if (stack := _stack(path, _status(path))) is not None:
            return stack.count()
        frame_size(path)
        return 1
    return 0


def _status(path: str) -> os.stat_result:
    """Opening a pipe would wait for ever."""
    status = os.stat(path)  # noqa: PTH116, for speed
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path} is not a file")
    return status


def _stack(path: str, status: os.stat_result) -> "Tiff | None":
    """Finding a page walks all before it, so each thread keeps its last TIFF open."""
    key = (path, status.st_mtime_ns, status.st_size)
    if _last.key != key:
        _last.files.close()
        _last.key, _last.stack = None, None
        file = _last.files.enter_context(Path(path).open("rb"))  # noqa: SIM115
        if file.peek(4).startswith(images.TIFF_STARTS):
            from defectfarm.data.images.tiff import Tiff  # tifffile is slow to import

            with naming_failure():
                _last.stack = Tiff(file)
        _last.key = key
    return _last.stack


@contextmanager
def _naming_failure(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
