"""The clusters of defects on each inspected wafer, and those that repeat from wafer to wafer."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from defectfarm.active.spatial import Filter, WaferMap
from defectfarm.data.defects import wafer_keys
from defectfarm.errors import UserError

_CHANCE_NEIGHBOURS = 0.5
_CHANCE_OF_A_REPEAT = 0.05
_MOST_CLUSTERS = 30
"""Of a wafer's largest, that are looked for on the others."""
_MOST_REPEATS = 8


class Cluster(NamedTuple):
    x: float
    y: float
    radius: float
    defects: int


class Repeat(NamedTuple):
    x: float
    y: float
    radius: float
    wafers: int


@dataclass(frozen=True)
class Inspection:
    name: str
    wafer: str
    defects: pd.DataFrame
    extent: float
    """The area that its files' defects cover."""
    eps: float | None

    @cached_property
    def placed(self) -> pd.DataFrame:
        return self.defects[self.defects.x.notna()]

    @property
    def radius(self) -> float:
        """Without `eps`, it holds half a defect by chance."""
        return self.eps or math.sqrt(_CHANCE_NEIGHBOURS * self.extent / np.pi / len(self.placed))

    @property
    def area(self) -> float | None:
        """In mm². That which was inspected, or else the wafer's."""
        facts = json.loads(self.defects.geometry.iloc[0] or "{}")
        return facts.get("area") or np.pi * (facts.get("diameter") or 0) ** 2 / 4 or None

    @cached_property
    def clusters(self) -> list[Cluster]:
        """By DBSCAN, the largest first."""
        wafer = WaferMap.of(self.placed)
        numbers = wafer.clusters(np.arange(len(self.placed)), Filter(eps=self.radius))
        found = []
        for number in range(numbers.max() + 1):
            x, y = (places := wafer.places[numbers == number]).mean(0).tolist()
            found.append(Cluster(x, y, float(np.hypot(*(places - (x, y)).T).max()), len(places)))
        return sorted(found, key=lambda cluster: -cluster.defects)


def inspections(table: pd.DataFrame, eps: float | None) -> list[Inspection]:
    """Those with most defects first."""
    if eps is not None and not eps > 0:
        raise UserError("The radius of a cluster must be above 0.")
    on_wafers = table[table.wafer != ""]
    extents = on_wafers.groupby("file")[["x", "y"]].agg(["min", "max"]).fillna(0)
    corners = dict(zip(extents.index, extents.to_numpy().reshape(-1, 2, 2), strict=True))

    def extent(defects: pd.DataFrame) -> float:
        # From its own files alone, so that naming others changes nothing.
        sides = np.ptp([corners[file] for file in defects.file.unique()], axis=(0, 2))
        return float(sides.prod()) * np.pi / 4 or 1

    found = [
        Inspection(name, wafer, own, extent(own), eps) for name, wafer, own in _named(on_wafers)
    ]
    return sorted(found, key=lambda inspection: -len(inspection.defects))


def _named(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each KLARF file has its own. A name says no more than it takes to tell them apart."""
    groups = table.groupby([wafer_keys(table), "inspection", "klarf"])
    keys = pd.DataFrame(list(groups.indices), columns=["wafer", "inspection", "klarf"])
    of_wafers = keys.groupby("wafer").inspection.agg(["size", "nunique"])
    details = (of_wafers["size"] > 1) * 1 + (of_wafers["size"] > of_wafers["nunique"])
    for key, rows in groups:
        yield ", ".join(filter(None, key[: 1 + details[key[0]]])), key[0], rows


def repeats(found: list[Inspection]) -> list[Repeat]:
    """Places where more wafers have a cluster than chance explains, those with the most first."""
    from scipy.special import pdtrc

    listed = [(one, cluster) for one in found for cluster in one.clusters[:_MOST_CLUSTERS]]
    if not listed:
        return []
    centres = np.array([cluster[:2] for _, cluster in listed])
    radii = np.array([cluster.radius for _, cluster in listed])
    reaches = np.array([one.radius for one, _ in listed]) / 2 + radii / 4
    wafers = pd.factorize(pd.Series([one.wafer for one, _ in listed]))[0]
    reach = reaches[:, None] + reaches
    is_near = np.linalg.norm(centres[:, None] - centres, axis=2) <= reach
    chances = np.pi * reach**2 / [one.extent for one, _ in listed] * (wafers[:, None] != wafers)
    others = np.array([len(set(wafers[near])) - 1 for near in is_near])
    by_chance = len(listed) / (others + 1) * pdtrc((others - 1).clip(0), chances.sum(1))
    result, is_taken = [], np.zeros(len(listed), bool)
    for place in np.lexsort((by_chance, -others)):
        near = is_near[place]
        if others[place] and by_chance[place] < _CHANCE_OF_A_REPEAT and not is_taken[near].any():
            x, y = centres[near].mean(0).tolist()
            result.append(Repeat(x, y, float(radii[near].max()), int(others[place]) + 1))
            is_taken |= near
    return result[:_MOST_REPEATS]
