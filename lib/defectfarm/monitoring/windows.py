"""Judges the answers of a time window as a whole, and each lot that was named in it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

from defectfarm.errors import UserError
from defectfarm.monitoring import counts
from defectfarm.monitoring.alarms import Usual, why_no_alarms
from defectfarm.monitoring.counts import Counted
from defectfarm.monitoring.summaries import Summary
from defectfarm.registry.bundles import Bundle
from defectfarm.workspace.records import now
from defectfarm.workspace.storage import Location

_MOST_HOURS = 24 * 366


def counted(name: str, hours: float, only: Mapping[str, str | None] = {}) -> list[Counted]:
    """`only` picks by the fields of a key, such as the tool."""
    if not 0 < hours <= _MOST_HOURS:
        raise UserError(f"The hours must be above 0, and at most {_MOST_HOURS:,}.")
    versions = set(Bundle.stored_versions(name))  # a deleted model may have had this name
    return [
        one
        for one in counts.since(name, now() - timedelta(hours=hours))
        if one.key.version in versions
        and all(value in (None, getattr(one.key, field)) for field, value in only.items())
    ]


def totals[K: Hashable](parts: Iterable[Counted], by: Callable[[Counted], K]) -> dict[K, Summary]:
    grouped = defaultdict(list)
    for part in parts:
        grouped[by(part)].append(part.summary)
    return {key: Summary.total(summaries) for key, summaries in grouped.items()}


def judge(name: str, parts: list[Counted]) -> dict[str, Any]:
    """Each version's answers are compared with its own validation split."""

    def alarms(version: str, summary: Summary) -> list[dict[str, str]]:
        usual = usual_of(name, version)
        found = usual.findings(summary).alarms if usual else []
        return [alarm._asdict() | {"version": version} for alarm in found]

    by_version = totals(parts, lambda part: part.key.version)
    by_lot = totals((part for part in parts if part.key.lot), lambda part: part.key)
    whole = Summary.total(by_version.values())
    return {
        "images": whole.images,
        "review": whole.marked,
        "classes": dict(sorted(whole.classes.items())),
        "alarms": [alarm for pair in by_version.items() for alarm in alarms(*pair)],
        "lots": [
            key._asdict()
            | {"images": lot.images, "review": lot.marked, "alarms": alarms(key.version, lot)}
            for key, lot in by_lot.items()
        ],
        "notes": [
            why_no_alarms(Bundle.open(name, version))
            for version in by_version
            if not usual_of(name, version)
        ],
    }


def usual_of(name: str, version: str) -> Usual | None:
    return _usual(Bundle.model_folder(name) / "versions" / version)


@lru_cache(32)
def _usual(version: Location) -> Usual | None:
    return Usual.of(Bundle.load(version))
