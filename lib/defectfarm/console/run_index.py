"""The overviews of all runs, kept in memory, since reading a thousand takes seconds."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from defectfarm.errors import UserError
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import home, read_each

_SECONDS_KEPT = 30
_NO_SETTING = {"kind", "dataset"}

Overview = dict[str, Any]


class RunIndex:
    def __init__(self) -> None:
        self._known: dict[str, Overview] = {}
        self._read_at, self._lock = time.monotonic(), threading.Lock()

    def overviews(self) -> list[Overview]:
        """Newest first. New and running ones are read now, and the others now and then."""
        runs = [Run(folder) for folder in (home() / "runs").children()]
        with self._lock:
            self._read(
                [r for r in runs if self._known.get(r.id, {}).get("status") in (None, "running")]
            )
            if time.monotonic() - self._read_at > _SECONDS_KEPT:  # one may have been resumed
                self._read_at = time.monotonic()
                threading.Thread(target=self._read, args=(runs,), daemon=True).start()
        found = [self._known[run.id] for run in runs if run.id in self._known]
        return sorted(found, key=lambda run: run["created"], reverse=True)

    def _read(self, runs: list[Run]) -> None:
        def read(run: Run) -> None:
            with suppress(UserError):  # it is being made or deleted
                record = run.record()
                self._known[run.id] = run.overview(record) | {"settings": flattened(record.job)}

        read_each(runs, read)


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """By the keys that a user would type, such as `filter.eps`."""
    found: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict) and value:
            found |= flattened(value, f"{prefix}{key}.")
        else:
            found[f"{prefix}{key}"] = "unset" if value is None else str(value)
    return found


def unusual_settings(shown: Iterable[Overview], among: list[Overview]) -> list[dict[str, str]]:
    """For each run, the settings that are not those of most runs of its kind."""
    counts = defaultdict[str, Counter[tuple[str, str]]](Counter)
    for run in among:
        counts[run["kind"]].update(run["settings"].items())
    totals = Counter(run["kind"] for run in among)
    return [
        {
            key: value
            for key, value in run["settings"].items()
            if 2 * counts[run["kind"]][key, value] <= totals[run["kind"]] and key not in _NO_SETTING
        }
        for run in shown
    ]
