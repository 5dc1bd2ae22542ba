"""A source's wafer maps, with the clusters that DBSCAN finds."""

import numpy as np
import pandas as pd

from defectfarm.data.defects import wafer_keys
from defectfarm.monitoring.wafer_clusters import Inspection
from defectfarm.reports.page import Picture, Report, Section, Table
from defectfarm.reports.plots import panels

_WAFERS_DRAWN = 60


def clusters_report(inspections: list[Inspection]) -> Report:
    placed = pd.concat([inspection.defects for inspection in inspections])
    low, high = np.quantile(placed[["x", "y"]], [0, 1])
    limits = np.array([low, high]) + np.array([-1, 1]) * (0.03 * (high - low) or 1)
    lines, drawn = [], []
    for inspection in inspections[:_WAFERS_DRAWN]:
        (name, rows, radius), clusters = inspection, inspection.clusters()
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
