"""Which version of a model is current. Storage has no locks, so each change is a file of its own.

A change is named `TIME-promote-VERSION` or `TIME-withdraw-VERSION`, so one listing tells it all.
"""

import time
from typing import Literal

from defectfarm.workspace.storage import Location

FOLDER = "history"


def standing_versions(model: Location) -> list[str]:
    """Promoted and not rolled back, with the current one last."""
    standing: list[str] = []
    for change in (model / FOLDER).children():
        _, action, version = change.name.split("-", 2)
        standing = [other for other in standing if other != version]
        standing += [version] * (action == "promote")
    return standing


def record(model: Location, action: Literal["promote", "withdraw"], version: str) -> None:
    earlier = [int(change.name.partition("-")[0]) for change in (model / FOLDER).children()]
    # After every change so far, even if this machine's clock is behind.
    stamp = max(time.time_ns(), max(earlier, default=0) + 1)
    (model / FOLDER / f"{stamp:020}-{action}-{version}").write_bytes(b"")
