"""Delivers each lot's files exactly once, wherever the process is killed.

A lot is written into `drafts`. One rename into `ready` commits it, its files are moved out, and
what is left of its folder goes to `done`. A restart drops the drafts and finishes the ready ones.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from defectfarm.data.exports import drafted
from defectfarm.errors import UserError

SET_ASIDE = "set-aside"
BESIDE = (".csv", ".html")
_FILES = "files"


class Outbox:
    def __init__(self, folder: Path) -> None:
        self.folder, self._own = folder, folder / ".defectfarm"

    @classmethod
    @contextmanager
    def opened(cls, folder: Path) -> Iterator[Self]:
        outbox = cls(folder)
        try:
            for name in ("ready", "done"):
                (outbox._own / name).mkdir(parents=True, exist_ok=True)
            held = FileLock(outbox._own / "lock").acquire(blocking=False)
        except Timeout as error:
            raise UserError(f"Another `watch` is writing to {folder}.") from error
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
        with held:
            yield outbox

    def has(self, lot: str) -> bool:
        return any((self._own / stage / lot).exists() for stage in ("ready", "done"))

    def draft(self, name: Path) -> Path:
        """Where to write a lot's copy. Its name gets a number if an earlier delivery has it."""
        drafts = self._own / "drafts"
        shutil.rmtree(drafts, ignore_errors=True)
        names = (name.with_stem(f"{name.stem}-{n}") if n > 1 else name for n in count(1))
        free = next(
            one
            for one in names
            if not any(Path(f"{self.folder / one}{end}").exists() for end in ("", *BESIDE))
        )
        (drafts / _FILES / free).parent.mkdir(parents=True)
        return drafts / _FILES / free

    def receipt(self) -> Path:
        """A file that is committed with the draft, and is not delivered."""
        return self._own / "drafts" / "receipt"

    def commit(self, lot: str) -> None:
        (self._own / "drafts").rename(self._own / "ready" / lot)

    def ready(self) -> list[Path]:
        """The receipts of the lots that are committed and not yet delivered."""
        return sorted((self._own / "ready").glob("*/receipt"))

    def deliver(self, receipt: Path) -> None:
        files = receipt.with_name(_FILES)
        # The copy has the shortest name. It goes last, so that the others are there when it is.
        for file in sorted(files.rglob("*"), key=lambda file: -len(file.name)):
            if file.is_file():
                (target := self.folder / file.relative_to(files)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                file.replace(target)
        receipt.parent.rename(done := self._own / "done" / receipt.parent.name)
        shutil.rmtree(done / _FILES)
        (done / receipt.name).unlink()

    def set_aside(self, name: Path, file: Path, cause: str) -> None:
        copy, note = self._aside(name)
        with suppress(UserError), drafted(copy) as draft:  # the cause may be that it is unreadable
            shutil.copyfile(file, draft)
        with drafted(note) as draft:
            draft.write_text(f"{cause}\n", "utf-8", "backslashreplace")

    def take_back(self, name: Path) -> None:
        for file in self._aside(name):
            file.unlink(missing_ok=True)

    def _aside(self, name: Path) -> tuple[Path, Path]:
        copy = self.folder / SET_ASIDE / name
        return copy, copy.with_name(f"{copy.name}.error.txt")
