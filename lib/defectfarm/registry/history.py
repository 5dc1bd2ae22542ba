"""Who changed a model's current version, when and why.

Storage has no locks, so each change is a file of its own. It is named `TIME-promote-VERSION` or
`TIME-withdraw-VERSION`, so one listing tells which versions stand.
"""

import getpass
import time
from datetime import UTC, datetime
from typing import Any, Literal, Self

from defectfarm.workspace.records import Record
from defectfarm.workspace.storage import Location, read_each

_HISTORY = "history"


class Change(Record):
    command: str = ""
    by: str = ""
    reason: str = ""
    """In the user's words."""
    comparison: str = ""
    """With the version that was current."""
    forced: bool = False

    @classmethod
    def of(
        cls, command: str, by: str | None = None, reason: str | None = None, forced: bool = False
    ) -> Self:
        return cls(command=command, by=by or getpass.getuser(), reason=reason or "", forced=forced)

    def record(self, model: Location, action: Literal["promote", "withdraw"], version: str) -> None:
        earlier = [int(file.name.partition("-")[0]) for file in (model / _HISTORY).children()]
        # After every change so far, even if this machine's clock is behind.
        stamp = max(time.time_ns(), max(earlier, default=0) + 1)
        self.save(model / _HISTORY / f"{stamp:020}-{action}-{version}")


def standing_versions(model: Location) -> list[str]:
    """Promoted and not rolled back, with the current one last."""
    standing: list[str] = []
    for file in (model / _HISTORY).children():
        _, action, version = file.name.split("-", 2)
        standing = [other for other in standing if other != version]
        standing += [version] * (action == "promote")
    return standing


def changes(model: Location) -> list[dict[str, Any]]:
    """Oldest first. The files of 0.1.0 are empty."""

    def read(file: Location) -> dict[str, Any]:
        stamp, action, version = file.name.split("-", 2)
        when = datetime.fromtimestamp(int(stamp) // 10**9, UTC).isoformat()
        change = Change.model_validate_json(file.read_bytes() or "{}")
        told = change.model_dump(exclude={"format", "created"})
        return {"time": when, "action": action, "version": version} | told

    return read_each((model / _HISTORY).children(), read)
