"""Reads frames from image files and from the pages of stacks."""

import hashlib
import io
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from defectfarm.data import images
from defectfarm.errors import LimitError, UserError

_BYTES_AHEAD = 2**20
_last_stack = threading.local()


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


def unpack(content: bytes) -> images.Frame:
    is_page = content.startswith(np.lib.format.MAGIC_PREFIX)
    return np.load(io.BytesIO(content), allow_pickle=False) if is_page else images.decode(content)


def read_frame(path: str, page: int = 0) -> Loaded:
    """Pages count from 1. Without one, the file must hold a single image."""
    with _naming_failure(path):
        status = os.stat(path)  # noqa: PTH116, for speed
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path} is not a file")
        if page and ((stack := _stack(path, status)).has_pages or page > 1):
            return Loaded(stack.page(page), None)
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


def page_count(path: str) -> int:
    """0 if the file cannot be read."""
    with suppress(UserError), _naming_failure(path):
        return _stack(path, Path(path).stat()).count()
    return 0


def _stack(path: str, status: os.stat_result) -> images.Stack:
    """Finding a page walks all before it, so each thread keeps its last stack open."""
    key = (path, status.st_mtime_ns, status.st_size)
    if getattr(_last_stack, "key", None) != key:
        _last_stack.stack, _last_stack.key = images.Stack(path), key
    stack: images.Stack = _last_stack.stack
    return stack


@contextmanager
def _naming_failure(path: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        _last_stack.key = None  # after a failed seek, Pillow can give another page's pixels
        raise
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def frame_size(path: str) -> tuple[int, int]:
    """The upright frame's width and height."""
    height, width = read_frame(path).frame.shape[:2]
    return width, height
