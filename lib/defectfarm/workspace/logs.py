"""Keeps what a worker prints in the workspace.

A process of its own does the copying, so the last words of a worker that crashes are kept too.
"""

import os
import select
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from defectfarm.workspace.storage import Location

_KEPT_BYTES = 2**20
_SECONDS_BETWEEN_WRITES = 2
_STREAMS = (1, 2)


@contextmanager
def output_kept(folder: "Location", name: str) -> Iterator[None]:
    """Each attempt that prints anything gets a file of its own in `folder`."""
    from defectfarm.workspace.storage import unique_stamp

    log = folder / f"{name}-{unique_stamp()}.log"
    copier = subprocess.Popen(
        [sys.executable, "-m", __name__, log.root, *log.parts],
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ray ends a dead worker's process group
    )
    assert copier.stdin
    originals = [os.dup(stream) for stream in _STREAMS]
    with copier.stdin:
        _point_output_at([copier.stdin.fileno()] * len(_STREAMS))
    try:
        yield
    except Exception:
        traceback.print_exc()
        raise
    finally:
        _point_output_at(originals)
        for original in originals:
            os.close(original)
        with suppress(subprocess.TimeoutExpired):  # a child of the unit may hold the pipe open
            copier.wait(10)


def _point_output_at(descriptors: list[int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, stream in zip(descriptors, _STREAMS, strict=True):
        os.dup2(descriptor, stream)


def _copy(root: str, *parts: str) -> None:
    """The output also goes on to Ray's own log."""
    kept, is_stored, stored_at, has_ended = b"", True, 0.0, False
    while not has_ended:
        if select.select([0], [], [], None if is_stored else _SECONDS_BETWEEN_WRITES)[0]:
            chunk = os.read(0, _KEPT_BYTES)
            kept, has_ended = (kept + chunk)[-_KEPT_BYTES:], not chunk
            is_stored &= has_ended
            with suppress(OSError):
                os.write(1, chunk)
        if not is_stored and (has_ended or time.monotonic() - stored_at > _SECONDS_BETWEEN_WRITES):
            is_stored, stored_at = _store(root, parts, kept), time.monotonic()


def _store(root: str, parts: tuple[str, ...], content: bytes) -> bool:
    from defectfarm.errors import StorageError
    from defectfarm.workspace.storage import Location  # slow to import, and most units are silent

    with suppress(StorageError):
        Location(root, parts).write_bytes(content)
        return True
    return False


if __name__ == "__main__":
    _copy(*sys.argv[1:])
