"""Paths in the workspace, which is a folder or a URI that `pyarrow.fs` can open."""

import math
import os
import re
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from pyarrow import BufferReader, fs

from defectfarm.errors import NotFoundError, StorageError, UserError, suggestion
from defectfarm.workspace.outages import retried
from defectfarm.workspace.outputs import would_vanish

if TYPE_CHECKING:
    import pandas as pd

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_REQUESTS_AT_ONCE = 16


@cache
def _open_root(root: str) -> tuple[fs.FileSystem, str]:
    if "://" not in root:
        return fs.LocalFileSystem(), root
    try:
        filesystem, path = retried(partial(fs.FileSystem.from_uri, root))
    except (OSError, ValueError) as error:
        raise StorageError(f"Cannot open the workspace {root}: {error}") from error
    return filesystem, path


@dataclass(frozen=True)
class Location:
    """A file or folder under a workspace's root. It holds only text, so workers can be sent it."""

    root: str
    parts: tuple[str, ...] = ()

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, (*self.parts, name))

    def __str__(self) -> str:
        return "/".join((self.root, *self.parts))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parent(self) -> "Location":
        return Location(self.root, self.parts[:-1])

    @property
    def filesystem(self) -> fs.FileSystem:
        return _open_root(self.root)[0]

    @property
    def path(self) -> str:
        return "/".join((_open_root(self.root)[1], *self.parts))

    def exists(self) -> bool:
        return bool(self._type() != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._type() == fs.FileType.Directory)

    def _type(self) -> fs.FileType:
        return self._do("read", lambda: self.filesystem.get_file_info(self.path)).type

    def children(self) -> list["Location"]:
        """What the folder holds, in order of name, without files that are still being written."""
        return [self / name for name in self._sizes()]

    def _sizes(self) -> dict[str, int]:
        selector = fs.FileSelector(self.path, allow_not_found=True)
        found = self._do("read", lambda: self.filesystem.get_file_info(selector))
        sizes = sorted((info.base_name, info.size or 0) for info in found)
        return {name: size for name, size in sizes if not name.startswith(".")}

    def keep_last(self, most_bytes: float, most_files: float = math.inf) -> None:
        """Deletes the folder's first files, by name, until the rest are within both limits."""
        for count, (name, size) in enumerate(reversed(self._sizes().items()), 1):
            if (most_bytes := most_bytes - size) < 0 or count > most_files:
                (self / name).delete()

    def files(self) -> list["Location"]:
        """This file, or those at any depth in this folder."""
        if not self.is_folder():
            return [self]
        return [file for child in self.children() for file in child.files()]

    def read_bytes(self) -> bytes:
        def read() -> bytes:
            with self.filesystem.open_input_stream(self.path, compression=None) as stream:
                return bytes(stream.read())

        return self._do("read", read)

    def write_bytes(self, content: bytes, durably: bool = False) -> None:
        """Readers see the whole file or none of it. Written `durably`, it outlasts a power cut."""
        if isinstance(self.filesystem, fs.LocalFileSystem):
            self._do("write", lambda: _replace(Path(self.path), content, durably))
        else:
            self._do("write", lambda: _upload(self.filesystem, self.path, content))

    def read_table(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import, and listing runs does not need it

        return pd.read_parquet(BufferReader(self.read_bytes()))

    def write_table(self, table: "pd.DataFrame") -> None:
        self.write_bytes(table.to_parquet(index=False))

    def delete(self) -> None:
        def delete() -> None:
            with suppress(FileNotFoundError):
                if self.is_folder():
                    self.filesystem.delete_dir(self.path)
                elif self.exists():
                    self.filesystem.delete_file(self.path)

        self._do("write", delete)

    def delete_if_empty(self) -> None:
        """Only folders, so a file that another process writes meanwhile is safe. S3 has none."""
        if isinstance(self.filesystem, fs.LocalFileSystem):
            for folder, _, _ in os.walk(self.path, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()

    def _do[T](self, verb: str, operation: Callable[[], T]) -> T:
        try:
            return retried(operation)
        except OSError as error:
            raise StorageError(f"Cannot {verb} {self}: {error.strerror or error}.") from error


def _replace(path: Path, content: bytes, durably: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(content)
        _flush(draft, durably)
        draft.replace(path)
        _flush(path.parent, durably)
    finally:
        draft.unlink(missing_ok=True)


def _upload(filesystem: fs.FileSystem, path: str, content: bytes) -> None:
    """Closing a stream publishes what it has so far, so it is kept where no signal can reach it."""

    def upload() -> None:
        with filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(content)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(upload).result()


def _flush(path: Path, is_wanted: bool) -> None:
    if is_wanted:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def home() -> Location:
    """The workspace that `DEFECTFARM_HOME` names."""
    root = os.environ.get("DEFECTFARM_HOME") or "~/defectfarm-workspace"
    if "://" in root:
        return Location(root.rstrip("/"))
    path = Path(root).expanduser()
    if would_vanish(path):
        raise UserError(
            f"DEFECTFARM_HOME is {root!r}, which would vanish with this job's upload. "
            "Use an absolute path outside it, or an s3:// address."
        )
    return Location(str(path.resolve()))


def checked_name(name: str, what: str) -> str:
    """Names become folders and parts of addresses, so they may not lead anywhere else."""
    if not _NAME.fullmatch(name):
        raise UserError(
            f"{name!r} cannot name a {what}: use up to 100 letters, digits, '.', '_' or '-', "
            "starting with a letter or digit."
        )
    return name


def read_each[T, R](items: Sequence[T], read: Callable[[T], R]) -> list[R]:
    """In order. A bucket answers each request slowly, and many at once as fast as one."""
    if len(items) < _REQUESTS_AT_ONCE or "://" not in home().root:
        return [read(item) for item in items]
    context = copy_context()  # how long this thread waits out an outage
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(lambda item: context.copy().run(read, item), items))


def entries(folder: Location, index: str) -> list[Location]:
    """The folder's complete entries: those whose index, written last, is there."""
    children = folder.children()
    return list(compress(children, read_each(children, lambda entry: (entry / index).exists())))


def find_entry(folder: Location, name: str, index: str, what: str) -> Location:
    entry = folder / checked_name(name, what)
    if not (entry / index).exists():
        known = [other.name for other in entries(folder, index)]
        raise NotFoundError(f"There is no {what} named {name!r}. {suggestion(name, known)}")
    return entry


def unique_stamp(ago: timedelta = timedelta()) -> str:
    """A name that sorts by time and that two writers never share, since storage has no locks."""
    return f"{datetime.now(UTC) - ago:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
