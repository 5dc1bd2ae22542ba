"""The clusters of defects on each inspected wafer."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from defectfarm.active.spatial import Filter, WaferMap
from defectfarm.data.defects import wafer_keys
from defectfarm.data.store.datasets import Rows
from defectfarm.errors import UserError

_CHANCE_NEIGHBOURS = 0.5


class Inspection(NamedTuple):
    name: str
    defects: pd.DataFrame
    radius: float

    def clusters(self) -> Rows:
        """DBSCAN's number for each defect, or -1."""
        return WaferMap.of(self.defects).clusters(
            np.arange(len(self.defects)), Filter(eps=self.radius)
        )


def inspections(table: pd.DataFrame, eps: float | None) -> list[Inspection]:
    """Those with most defects first. Without `eps`, a radius holds half a defect by chance."""
    placed = table[(table.wafer != "") & table.x.notna()]
    if placed.empty:
        raise UserError("There are no wafer maps: no defect has both a wafer and a position.")
    if eps is not None and not eps > 0:
        raise UserError("The radius of a cluster must be above 0.")
    extents = placed.groupby("file")[["x", "y"]].agg(["min", "max"])
    corners = dict(zip(extents.index, extents.to_numpy().reshape(-1, 2, 2), strict=True))

    def radius(defects: pd.DataFrame) -> float:
        # From its own files alone, so that naming others changes nothing.
        sides = np.ptp([corners[file] for file in defects.file.unique()], axis=(0, 2))
        area = float(sides.prod()) * np.pi / 4 or 1
        return float(np.sqrt(_CHANCE_NEIGHBOURS * area / np.pi / len(defects)))

    found = [Inspection(name, rows, eps or radius(rows)) for name, rows in _named(placed)]
    return sorted(found, key=lambda inspection: -len(inspection.defects))


def _named(placed: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each KLARF file has its own. A name says no more than it takes to tell them apart."""
    for wafer, defects in placed.groupby(wafer_keys(placed)):
        found = defects.groupby(["inspection", "klarf"])
        details = (found.ngroups > 1) + (found.ngroups > defects.inspection.nunique())
        for key, rows in found:
            yield ", ".join(filter(None, [wafer, *key[:details]])), rows
