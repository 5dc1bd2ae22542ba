"""What a KLARF file's header says of an inspection, in the same words and units for any version."""

from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import TypedDict

RECORDS = {
    "stepid",
    "inspectionstationid",
    "resulttimestamp",
    "samplesize",
    "sampleorientationmarktype",
    "orientationmarklocation",
    "inspectionorientation",
    "coordinatesmirrored",
    "diepitch",
    "dieorigin",
    "samplecenterlocation",
    "areapertest",
}
Header = dict[str, list[str]]
"""The values of each of `RECORDS`. One that the file lacks has none."""

_WIDEST_MM = 1000
# No public file shows which way the angles of version 1.8 turn, so 90 and 270 stay angles.
_SIDES = {"0": "down", "180": "up", "90": "90°", "270": "270°"}
_DATES = ("%m-%d-%y", "%m-%d-%Y", "%Y-%m-%d")


class Geometry(TypedDict):
    """Lengths are in mm. What the file does not say is None."""

    diameter: float | None
    mark: str | None
    """`notch` or `flat`."""
    notch: str | None
    """The side that the mark is on."""
    orientation: str | None
    """The side that it was on during the inspection."""
    mirrored: bool | None
    die_pitch: list[float] | None
    die_origin: list[float] | None
    centre: list[float] | None
    """Of the wafer, from the corner of die 0, 0."""
    area: float | None
    """In mm², that its last test inspected."""


class WaferFacts(TypedDict):
    lot: str
    wafer: str
    step: str
    tool: str
    time: str
    """ISO 8601 on the tool's own clock, or as it is written if that is not a known form."""
    geometry: Geometry


def wafer_facts(lot: str, wafer: str, header: Header, per_millimetre: float) -> WaferFacts:
    def text(key: str) -> str:
        return " ".join(filter(None, header[key]))

    def side(key: str) -> str | None:
        return _SIDES.get(text(key), text(key).lower()) or None

    def lengths(key: str) -> list[float] | None:
        return [round(number / per_millimetre, 9) for number in _pair(header[key])] or None

    return {
        "lot": lot,
        "wafer": wafer,
        "step": text("stepid"),
        "tool": text("inspectionstationid"),
        "time": _time(text("resulttimestamp")),
        "geometry": {
            "diameter": _diameter(_pair(header["samplesize"]), per_millimetre),
            "mark": text("sampleorientationmarktype").lower() or None,
            "notch": side("orientationmarklocation"),
            "orientation": side("inspectionorientation"),
            "mirrored": {"yes": True, "no": False}.get(text("coordinatesmirrored").lower()),
            "die_pitch": lengths("diepitch"),
            "die_origin": lengths("dieorigin"),
            "centre": lengths("samplecenterlocation"),
            "area": area / per_millimetre**2 if (area := _number(header["areapertest"])) else None,
        },
    }


def _pair(values: list[str]) -> list[float]:
    with suppress(ValueError):
        if len(values) == 2 and all(abs(float(value)) < 1e15 for value in values):
            return [*map(float, values)]
    return []


def _number(values: list[str]) -> float | None:
    with suppress(ValueError):
        if len(values) == 1 and 0 < float(values[0]) < 1e20:
            return float(values[0])
    return None


def _diameter(size: list[float], per_millimetre: float) -> float | None:
    """Version 1.x writes `1 300`, in mm. Version 1.8 writes `{300000000, 0}`, in nm."""
    match size:
        case [1, diameter]:
            pass
        case [width, height] if height in (0, width):
            diameter = width / per_millimetre
        case _:
            return None
    return diameter if 1 <= diameter <= _WIDEST_MM else None


@lru_cache(256)
def _time(written: str) -> str:
    for date in _DATES:
        with suppress(ValueError):
            return datetime.strptime(written.replace("/", "-"), f"{date} %H:%M:%S").isoformat()
    return written
