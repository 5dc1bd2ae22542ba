"""A source's wafer maps, with the clusters that DBSCAN finds."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from defectfarm.active.spatial import Filter, WaferMap
from defectfarm.data.splits import wafer_keys
from defectfarm.errors import UserError
from defectfarm.reports.page import Picture, Report, Section, Table
from defectfarm.reports.plots import panels

_WAFERS_DRAWN = 60
_CHANCE_NEIGHBOURS = 0.5


def _inspections(placed: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each KLARF file has its own. A name says no more than it takes to tell them apart."""
    for wafer, defects in placed.groupby(wafer_keys(placed)):
        found = defects.groupby(["inspection", "klarf"])
        details = (found.ngroups > 1) + (found.ngroups > defects.inspection.nunique())
        for key, rows in found:
            yield ", ".join(filter(None, [wafer, *key[:details]])), rows


def clusters_report(table: pd.DataFrame, eps: float | None) -> Report:
    """Without `eps`, each wafer gets the radius that holds half a defect by chance."""
    placed = table[(table.wafer != "") & table.x.notna()]
    if placed.empty:
        raise UserError("There are no wafer maps: no defect has both a wafer and a position.")
    if eps is not None and not eps > 0:
        raise UserError("The radius of a cluster must be above 0.")
    inspections = sorted(_inspections(placed), key=lambda found: -len(found[1]))
    extents = placed.groupby("file")[["x", "y"]].agg(["min", "max"])
    low, high = np.quantile(placed[["x", "y"]], [0, 1])
    limits = np.array([low, high]) + np.array([-1, 1]) * (0.03 * (high - low) or 1)
    lines, drawn = [], []
    for name, rows in inspections[:_WAFERS_DRAWN]:
        # From its own files alone, so that naming others changes nothing.
        own = extents.loc[rows.file.unique()]
        area = float(np.ptp(own.x.to_numpy()) * np.ptp(own.y.to_numpy())) * np.pi / 4 or 1
        radius = eps or np.sqrt(_CHANCE_NEIGHBOURS * area / np.pi / len(rows))
        clusters = WaferMap.of(rows).clusters(np.arange(len(rows)), Filter(eps=radius))
        share = (clusters >= 0).mean()
        lines.append(
            [name, f"{len(rows):,}", f"{radius:.3g}", f"{clusters.max() + 1}", f"{share:.0%}"]
        )
        drawn.append((name, rows, clusters))
    blocks: list[str | Table | Picture] = [
        Table(["Wafer", "Defects", "Radius", "Clusters", "In a cluster"], lines)
    ]
    with panels("Clusters are coloured, and lone defects are grey.", len(drawn)) as figure:
        for axes, (name, rows, clusters) in zip(figure.axes, drawn, strict=True):
            lone = clusters < 0
            axes.scatter(rows.x[lone], rows.y[lone], 3, "#b4bbc6", lw=0, rasterized=True)
            axes.scatter(
                rows.x[~lone],
                rows.y[~lone],
                6,
                c=clusters[~lone] % 7,
                cmap="tab10",
                vmin=0,
                vmax=9,
                lw=0,
                rasterized=True,
            )
            axes.set(title=name.replace(", ", "\n"), aspect="equal", xlim=limits, ylim=limits)
    wafers = wafer_keys(placed).nunique()
    verdict = f"{len(placed):,} defects on {wafers:,} wafers"
    verdict += f", in {len(inspections):,} inspections." if len(inspections) > wafers else "."
    verdict += f" The {_WAFERS_DRAWN} with the most are drawn." * (len(inspections) > _WAFERS_DRAWN)
    return Report("Wafer maps", [verdict], [Section("Clusters", [*blocks, figure.picture])])
