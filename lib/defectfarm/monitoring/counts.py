"""Summaries of a model's answers in use, which are always kept. They hold no image.

Each writer has a file for every ten minutes, so that no two write the same one.
"""

import secrets
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from defectfarm.errors import StorageError
from defectfarm.monitoring.summaries import Summary
from defectfarm.registry.bundles import BundleRecord
from defectfarm.registry.predictor import Signals
from defectfarm.workspace.records import Record, now
from defectfarm.workspace.storage import Location, checked_name, home, read_each

PERIOD = timedelta(minutes=10)
_MOST_BYTES = 100 * 10**6
_MOST_FILES = 10_000
_MOST_KEYS = 200
_STAMP = "%Y%m%d-%H%M"


class Key(NamedTuple):
    version: str
    lot: str = ""
    step: str = ""
    tool: str = ""


class Counted(NamedTuple):
    start: datetime
    key: Key
    summary: Summary


class _Part(Record):
    summaries: list[tuple[Key, Summary]]


def _folder(model: str) -> Location:
    return home() / "counts" / checked_name(model, "model")


def _stamp(time: datetime) -> str:
    return f"{time - (time - datetime.fromtimestamp(0, UTC)) % PERIOD:{_STAMP}}"


def _content(summaries: Mapping[Key, Summary]) -> bytes:
    return _Part(summaries=list(summaries.items())).model_dump_json().encode()


def _write(model: str, name: str, content: bytes) -> None:
    is_new = not (file := _folder(model) / f"{name}.json").exists()
    file.write_bytes(content)
    if is_new:
        _folder(model).keep_last(_MOST_BYTES, _MOST_FILES)


def store(model: str, time: datetime, writer: str, summaries: Mapping[Key, Summary]) -> None:
    """With the same time and writer, it replaces what was stored."""
    _write(model, f"{_stamp(time)}-{writer}", _content(summaries))


def since(model: str, start: datetime) -> list[Counted]:
    def read(file: Location) -> list[Counted]:
        began = datetime.strptime(file.name.rpartition("-")[0], _STAMP).replace(tzinfo=UTC)
        with suppress(StorageError):  # it went just now
            return [Counted(began, *pair) for pair in _Part.load(file).summaries]
        return []

    files = [file for file in _folder(model).children() if file.name >= _stamp(start)]
    return [counted for part in read_each(files, read) for counted in part]


class LiveCounts:
    """Those of one replica. Adding never waits for storage."""

    def __init__(self) -> None:
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._writer, self._period = secrets.token_hex(4), _stamp(now())
        self._parts: defaultdict[tuple[str, str], dict[Key, Summary]] = defaultdict(dict)
        self._changed: set[tuple[str, str]] = set()

    def add(
        self, model: BundleRecord, answer: Mapping[str, Any], signals: Signals, frame: str
    ) -> None:
        lot, wafer = answer.get("lot", ""), answer.get("wafer", "")
        key = Key(model.version, lot, answer.get("step", ""), answer.get("tool", ""))
        with self._lock:
            part = self._parts[place := (model.name, self._period)]
            if key not in part and len(part) >= _MOST_KEYS:
                key = Key(model.version)
            if key not in part:
                part[key] = Summary()
            part[key].add(answer, signals, wafer and f"{lot}/{wafer}", frame)
            self._changed.add(place)

    def write(self) -> None:
        """A period that ends while storage is out of reach is lost, so memory stays bounded."""
        with self._writing:
            with self._lock:
                contents = {place: _content(self._parts[place]) for place in self._changed}
                self._changed, self._period = set(), _stamp(now())
                for place in [place for place in self._parts if place[1] != self._period]:
                    del self._parts[place]
            try:
                for (model, period), content in contents.items():
                    _write(model, f"{period}-{self._writer}", content)
            except StorageError:
                with self._lock:
                    self._changed |= contents.keys() & self._parts.keys()
                raise
