"""Arrays that are computed once on a node and mapped into each of its processes without a copy."""

import hashlib
import os
import random
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike, NDArray
from platformdirs import user_cache_path

from defectfarm import __version__
from defectfarm.errors import StorageError
from defectfarm.workspace.shared_cache import SharedCache
from defectfarm.workspace.storage import Location

_DEFAULT_LIMIT_GB = 20
_SECONDS_IN_USE = 600


def cached_array(
    key: str, shape: tuple[int, ...], dtype: DTypeLike, fill: Callable[[NDArray[Any]], None]
) -> NDArray[Any]:
    """The array named by `key`. The first process to ask fills it while the others wait."""
    path = _file(key, ".npy")
    with node_lock(key), _naming_failure():
        if not path.exists():
            _evict_oldest(path.parent)
            _write(path, shape, dtype, fill)
        path.touch()
        # Read-only, since Linux refuses a copy-on-write map that is larger than its memory.
        array: NDArray[Any] = np.load(path, mmap_mode="r")
    return array


def array_if_cached(key: str) -> NDArray[Any] | None:
    with _naming_failure(), suppress(FileNotFoundError):
        array: NDArray[Any] = np.load(_file(key, ".npy"), mmap_mode="r")
        return array
    return None


def file_digest(path: Path) -> str:
    """A hash of the file's content, which a node reads only once."""
    status = path.stat()
    note = _file(f"{path.resolve()} {status.st_size} {status.st_mtime_ns}", ".sha256")
    with node_lock(str(note)), _naming_failure():
        if not (note.exists() and note.stat().st_size):
            with path.open("rb") as file:
                note.write_text(hashlib.file_digest(file, "sha256").hexdigest())
        return note.read_text()


def cached_items(
    key: str,
    names: Sequence[bytes],
    into: NDArray[Any],
    compute: Callable[[list[int], float], NDArray[Any]],
    batch: int,
    shared_in: Location | None = None,
) -> None:
    """Fills `into` with a row for each name. `compute` takes places, and the share that is done.

    Nodes that name the same folder as `shared_in` use each other's rows.
    """
    path = _file(key, ".db")
    with _naming_failure():
        _evict_oldest(path.parent)
        with closing(sqlite3.connect(path, timeout=600)) as store:
            store.execute("PRAGMA synchronous = OFF")
            store.execute("CREATE TABLE IF NOT EXISTS items (name BLOB PRIMARY KEY, content BLOB)")
            path.touch()

            def is_missing(place: int) -> bool:
                found = store.execute(
                    "SELECT content FROM items WHERE name = ?", [names[place]]
                ).fetchall()
                if found:
                    into[place] = np.frombuffer(found[0][0], into.dtype).reshape(into.shape[1:])
                return not found

            # Each process takes its own order and looks again, so that several share the work.
            waiting = list(filter(is_missing, range(len(names))))
            if not waiting:
                return
            random.Random().shuffle(waiting)
            shared = SharedCache(shared_in, path.stem, store)
            shared.fetch()
            total, left = len(waiting), iter(waiting)
            while places := list(islice(filter(is_missing, left), batch)):
                into[places] = compute(places, 1 - (length_hint(left) + len(places)) / total)
                with store:
                    rows = [(names[place], into[place].tobytes()) for place in places]
                    store.executemany("INSERT OR IGNORE INTO items VALUES (?, ?)", rows)
                shared.add(rows)
            shared.send()


@contextmanager
def node_lock(key: str) -> Iterator[None]:
    """Among the processes of one machine. The workspace itself has no locks."""
    lock = FileLock(_file(key, ".lock"))
    with _naming_failure():
        held = lock.acquire()
    with held:
        yield


def _folder() -> Path:
    return Path(os.environ.get("DEFECTFARM_CACHE") or user_cache_path("defectfarm")).expanduser()


def _file(key: str, suffix: str) -> Path:
    with _naming_failure():
        _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    return _folder() / (hashlib.sha256(f"{__version__} {key}".encode()).hexdigest()[:24] + suffix)


@contextmanager
def _naming_failure() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"Cannot use the cache in {_folder()}: {getattr(error, 'strerror', None) or error}. "
            "It is safe to delete, and DEFECTFARM_CACHE can name a folder with more room."
        ) from error


def _write(
    path: Path, shape: tuple[int, ...], dtype: DTypeLike, fill: Callable[[NDArray[Any]], None]
) -> None:
    draft = path.with_suffix(".draft")
    try:
        array = np.lib.format.open_memmap(draft, "w+", dtype, shape)
        _reserve(draft)
        fill(array)
        array.flush()
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _reserve(path: Path) -> None:
    """Writing through a map onto a full disk kills the process, so claim the space first."""
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)


def _evict_oldest(folder: Path) -> None:
    room = float(os.environ.get("DEFECTFARM_CACHE_GB", _DEFAULT_LIMIT_GB)) * 1e9
    with suppress(FileNotFoundError):  # another process is evicting too
        files = [*folder.glob("*.npy"), *folder.glob("*.db")]
        for path in sorted(files, key=lambda path: -path.stat().st_mtime):
            room -= (status := path.stat()).st_size
            if room < 0 and time.time() - status.st_mtime > _SECONDS_IN_USE:
                path.unlink()
