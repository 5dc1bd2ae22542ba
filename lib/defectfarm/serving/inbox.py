"""The KLARF files that inspection tools drop into a folder. The folder is only ever read."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from defectfarm.data.ingest.klarf import is_klarf
from defectfarm.data.ingest.names import is_image

_USUAL_NAME = re.compile(r".*\.(klarf|krf|\d{3})", re.IGNORECASE)
_BEING_COPIED = re.compile(r"[.~].*|.*(\.(part|partial|filepart|tmp|crdownload)|~)", re.IGNORECASE)


class Arrival:
    """One KLARF file with its images, from when it is first seen."""

    def __init__(self, klarf: Path) -> None:
        self._klarf = str(klarf)
        self._seen = {self._klarf: _status(self._klarf)}
        self.wait_for([])
        self.tried_with = ""
        """The version that was tried on the files as they are now."""
        self.cause = ""
        """Why that failed."""
        self.is_settled = False
        """Delivered or set aside."""

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self._quiet_since

    def wait_for(self, images: Iterable[str]) -> None:
        self._seen = {self._klarf: self._seen[self._klarf]} | {one: _status(one) for one in images}
        newest = max((status[2] for status in self._seen.values() if status), default=0)
        self._quiet_since = time.monotonic() - max(time.time() - newest / 1e9, 0)

    def has_changed(self) -> bool:
        if (now := {path: _status(path) for path in self._seen}) == self._seen:
            return False
        self._seen, self._quiet_since = now, time.monotonic()
        self.tried_with, self.cause, self.is_settled = "", "", False
        return True

    def finish(self) -> None:
        self.wait_for([])
        self.cause, self.is_settled = "", True


def _status(path: str) -> tuple[int, int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116, for speed
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def klarf_files(inbox: Path, outbox: Path, known: set[Path]) -> Iterator[Path]:
    """At any depth. A damaged one is told by its name, and one of `known` is not opened again."""
    for folder, folders, names in inbox.walk():
        folders[:] = sorted(
            name
            for name in folders
            if not _BEING_COPIED.fullmatch(name) and folder / name != outbox
        )
        for name in sorted(names):
            if not is_image(name) and not _BEING_COPIED.fullmatch(name):
                with suppress(OSError):  # it went just now
                    if (path := folder / name) in known or (
                        path.is_file() and (_USUAL_NAME.fullmatch(name) or is_klarf(path))
                    ):
                        yield path
