"""Draws a wafer with its defects, for reports and for the labelling page."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Self

import numpy as np
import pandas as pd

from defectfarm.evaluation.metrics import Floats
from defectfarm.reports.page import COLOURS, Picture

GREY = "#9aa4b2"
_CENTRE, _RADIUS, _SIDE = 200, 180, 400
_LINE = 20
_MOST_GRID_LINES = 200
_TURNS = {"down": 0, "left": 90, "up": 180, "right": 270}


@dataclass(frozen=True)
class Outline:
    """Lengths are in the positions' own unit."""

    centre: tuple[float, float]
    radius: float
    unit: str
    is_known: bool = False
    """Otherwise it is only a circle around the defects."""
    notch: str | None = None
    is_flat: bool = False
    die_pitch: Sequence[float] | None = None
    die_corner: Sequence[float] = (0, 0)

    @classmethod
    def of(cls, geometry: str, places: Floats, unit: str) -> Self:
        """`geometry` is a KLARF file's, as JSON. Without it, the circle holds all the `places`."""
        facts = json.loads(geometry or "{}")
        pitch = facts.get("die_pitch") or ((1, 1) if unit == "dies" else None)
        corner = [-value for value in facts.get("centre") or (0.5, 0.5)]
        marks = facts.get("notch"), facts.get("mark") == "flat", pitch, corner
        if diameter := facts.get("diameter"):
            return cls((0, 0), diameter / 2, "mm", True, *marks)
        x, y = (0, 0) if facts else (places.min(0) + places.max(0)) / 2
        radius = 1.03 * float(np.hypot(*(places - (x, y)).T).max()) or 1
        return cls((x, y), radius, "mm" if facts else unit, False, *marks)

    def on_page(self, places: Floats) -> Floats:
        return np.asarray(_CENTRE + (places - self.centre) * [1, -1] * _RADIUS / self.radius)


def palette(names: pd.Series) -> dict[str, str]:
    """The commonest classes get the colours, and the rest are grey."""
    commonest = names[names != ""].value_counts().index
    return dict(zip(commonest, COLOURS, strict=False))


def wafer_map(
    outline: Outline,
    places: Floats,
    classes: pd.Series,
    colours: Mapping[str, str],
    caption: str,
    rings: Sequence[tuple[float, float, float]] = (),
) -> Picture:
    """`rings` mark places, each as x, y and a radius."""
    shown = classes.where(classes.isin(list(colours)), "").to_numpy()
    rest = "others" if (classes.to_numpy() != shown).any() else "no class"
    dots, legend = [], []
    width = float(np.clip(90 / math.sqrt(len(places) + 1), 2, 7))
    for name, colour in {"": GREY, **colours}.items():
        if len(own := outline.on_page(places[shown == name])):
            points = "".join(f"M{x:g} {y:g}h0" for x, y in np.unique(own.round(), axis=0).tolist())
            dots.append(f'<path d="{points}" stroke="{colour}" stroke-width="{width:.1f}"/>')
            legend += [(name or rest, colour)] * bool(colours)
    circles = (
        f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{max(radius * _RADIUS / outline.radius, 9):.0f}"/>'
        for *place, radius in rings
        for x, y in [outline.on_page(np.array(place))]
    )
    height = _SIDE + _LINE * math.ceil(len(legend) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_SIDE} {height}" '
        'font-family="system-ui, sans-serif" font-size="14" fill="#1c2430">',
        *_wafer(outline),
        f'<g stroke-linecap="round">{"".join(dots)}</g>',
        f'<g fill="none" stroke="#1c2430" stroke-width="1.5">{"".join(circles)}</g>',
        *_scale(outline),
        *(_entry(place, *entry) for place, entry in enumerate(legend)),
        "</svg>",
    ]
    return Picture.of("".join(parts).encode(), "svg+xml", caption)


def _wafer(outline: Outline) -> Iterator[str]:
    half, turn = 45 if outline.is_flat else 6, _TURNS.get(outline.notch or "")
    edge = _CENTRE + math.sqrt(_RADIUS**2 - half**2)
    notch = f"L{_CENTRE} {edge - 9:.0f}" if turn is not None and not outline.is_flat else ""
    shape = (
        f'd="M{_CENTRE - half} {edge:.1f}A{_RADIUS} {_RADIUS} 0 1 1 {_CENTRE + half} {edge:.1f}'
        f'{notch}Z" transform="rotate({turn or 0} {_CENTRE} {_CENTRE})"'
    )
    yield f'<clipPath id="wafer"><path {shape}/></clipPath><path {shape} fill="#f8f9fb"/>'
    yield f'<path d="{"".join(_die_grid(outline))}" stroke="#dde2e9" stroke-width=".7" '
    yield 'clip-path="url(#wafer)"/>'
    dashes = "none" if outline.is_known else "5 4"
    yield f'<path {shape} fill="none" stroke="#566070" stroke-dasharray="{dashes}"/>'


def _die_grid(outline: Outline) -> Iterator[str]:
    for axis, pitch in enumerate(outline.die_pitch or ()):
        if pitch > 2 * outline.radius / _MOST_GRID_LINES:
            low = outline.centre[axis] - outline.radius
            first = low + (outline.die_corner[axis] - low) % pitch
            lines = np.arange(first, low + 2 * outline.radius, pitch)
            for at in outline.on_page(np.column_stack([lines, lines]))[:, axis].tolist():
                yield f"M0 {at:.1f}H{_SIDE}" if axis else f"M{at:.1f} 0V{_SIDE}"


def _scale(outline: Outline) -> Iterator[str]:
    power = 10 ** math.floor(math.log10(outline.radius / 2.5))
    length = max(step * power for step in (1, 2, 5) if step * power <= outline.radius / 2.4)
    yield f'<path d="M6 {_SIDE - 12}h{length * _RADIUS / outline.radius:.1f}" stroke="#1c2430" '
    yield f'stroke-width="2"/><text x="6" y="{_SIDE - 18}">{length:g} {escape(outline.unit)}</text>'


def _entry(place: int, name: str, colour: str) -> str:
    x, y = 12 + place % 2 * _SIDE // 2, _SIDE + place // 2 * _LINE + 8
    text = "".join(filter(str.isprintable, name if len(name) < 24 else f"{name[:22]}…"))
    return (
        f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>'
        f'<text x="{x + 10}" y="{y + 5}">{escape(text)}</text>'
    )
