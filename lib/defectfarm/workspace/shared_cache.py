"""Passes cached items from the node that computed them to the others, through the workspace.

A part is a table that one process wrote, and never changes. Whatever is lost is computed again.
"""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from defectfarm.errors import StorageError
from defectfarm.workspace.outages import waiting_out_outages
from defectfarm.workspace.storage import Location

_DEFAULT_LIMIT_GB = 5
_SECONDS_BETWEEN_EXCHANGES = 3
_BYTES_A_PART = 2**26


class SharedCache:
    """`store` is the node's table of `items`. Parts are named TIME-RANDOM-KEY-BYTES."""

    def __init__(self, folder: Location | None, key: str, store: sqlite3.Connection) -> None:
        self._limit = float(os.environ.get("DEFECTFARM_SHARED_CACHE_GB", _DEFAULT_LIMIT_GB)) * 1e9
        self._folder, self._key, self._store = folder if self._limit else None, key, store
        self._unsent: list[tuple[bytes, bytes]] = []
        self._exchanged_at = time.monotonic()
        store.execute("CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY)")

    def add(self, items: list[tuple[bytes, bytes]]) -> None:
        """Exchanges now and then, so that nodes which work on the same items share them out."""
        self._unsent += items
        is_large = len(self._unsent) * len(items[0][1]) > _BYTES_A_PART
        if is_large or time.monotonic() - self._exchanged_at > _SECONDS_BETWEEN_EXCHANGES:
            self.send()
            self.fetch()

    def fetch(self) -> None:
        """Copies the parts that this node has not seen into its table."""
        if self._folder:
            seen = {name for (name,) in self._store.execute("SELECT name FROM parts")}
            for part in _parts(self._folder):
                if part.name not in seen and part.name.split("-")[2] == self._key:
                    with _if_possible(), self._store:
                        items = part.read_table().itertuples(index=False)
                        self._store.executemany("INSERT OR IGNORE INTO items VALUES (?, ?)", items)
                        self._mark_seen(part)
        self._exchanged_at = time.monotonic()

    def send(self) -> None:
        """Then deletes the oldest parts of any key that no longer fit."""
        import pandas as pd  # slow to import

        items, self._unsent = self._unsent, []
        if not (self._folder and items):
            return
        content = pd.DataFrame(items, columns=["name", "content"]).to_parquet(compression=None)
        part = self._folder / f"{time.time_ns()}-{secrets.token_hex(3)}-{self._key}-{len(content)}"
        with self._store:  # first, so that no process of this node reads it back
            self._mark_seen(part)
        with _if_possible():
            part.write_bytes(content)
            room = self._limit
            for other in reversed(_parts(self._folder)):
                if (room := room - int(other.name.split("-")[3])) < 0:
                    other.delete()

    def _mark_seen(self, part: Location) -> None:
        self._store.execute("INSERT OR IGNORE INTO parts VALUES (?)", [part.name])


def _parts(folder: Location) -> list[Location]:
    """Oldest first."""
    with _if_possible():
        return [part for part in folder.children() if part.name.count("-") == 3]
    return []


@contextmanager
def _if_possible() -> Iterator[None]:
    """Computing goes on when the workspace is away or full, or a part is damaged."""
    with suppress(StorageError, ValueError, OSError), waiting_out_outages(0):
        yield
