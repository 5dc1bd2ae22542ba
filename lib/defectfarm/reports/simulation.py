"""The sections of a simulation's report: its learning curves, and where its queries lay."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from defectfarm.data.defects import inspection_keys
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.curves import mean_curves
from defectfarm.evaluation.verdicts import MEASURE_NAMES
from defectfarm.reports.page import COLOURS, Gallery, Picture, Section, Table
from defectfarm.reports.plots import drawing
from defectfarm.reports.wafer_map import GREY, Outline, wafer_map
from defectfarm.wording import counted


def curves_section(rounds: pd.DataFrame, split: str, measure: str) -> Section:
    caption = f"Scores on the {split} split: the mean over seeds and its 95% interval."
    with drawing(caption, columns=len(MEASURE_NAMES)) as figure:
        for axes, (key, name) in zip(figure.axes, MEASURE_NAMES.items(), strict=True):
            for number, (arm, curve) in enumerate(mean_curves(rounds, key).items()):
                means, colour = [score.mean for score in curve.scores], f"C{number}"
                if len(means) == 1:
                    label = f"{arm} ({counted(curve.labels[0], 'label')})"
                    axes.axhline(means[0], color=colour, linestyle="--", label=label)
                    continue
                axes.plot(curve.labels, means, color=colour, label=arm, marker=".", markersize=4)
                if curve.scores[0].low is not None:
                    low, high = np.clip([(s.low or 0, s.high or 0) for s in curve.scores], 0, 1).T
                    axes.fill_between(curve.labels, low, high, color=colour, alpha=0.13, lw=0)
            axes.set(xlabel="labels", title=name, ylim=(max(0, rounds[key].min() - 0.05), None))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.25)
        figure.legend()
    return Section("Learning curves", [figure.picture, _labels_table(rounds, measure)])


def _labels_table(rounds: pd.DataFrame, measure: str) -> Table:
    curves = mean_curves(rounds, measure)
    best = max(score.mean for curve in curves.values() for score in curve.scores)
    targets = sorted({np.floor(100 * best * share) / 100 for share in (0.8, 0.9, 0.95, 0.98, 1)})
    rows = [
        [arm, *(f"{n:,}" if (n := curve.labels_for(target)) else "–" for target in targets)]
        for arm, curve in curves.items()
    ]
    caption = f"Labels needed to reach each {MEASURE_NAMES[measure]}"
    return Table(["Arm", *(f"{target:.0%}" for target in targets)], rows, caption)


_WAFERS_SHOWN = 3
_PASSED_OVER = "not queried"
_OUTCOMES = {"kept": COLOURS[0], "refilled": COLOURS[2], "dropped": COLOURS[3]}


def queries_section(dataset: Dataset, queries: pd.DataFrame) -> Section:
    asked = queries[queries.outcome != "start"]
    counts = [
        [arm, *(f"{(rows.outcome == o).sum() / rows.seed.nunique():,.0f}" for o in _OUTCOMES)]
        for arm, rows in asked.groupby("arm", sort=False)
    ]
    blocks: list[str | Table | Gallery] = [
        "Kept queries were labelled. Dropped ones went back to the pool. Refilled ones were "
        "labelled to make up for a short batch.",
        Table(["Arm", *map(str.capitalize, _OUTCOMES)], counts, "Queries a seed"),
    ]
    table = dataset.table.assign(wafer=inspection_keys(dataset.table))
    placed = table[(table.wafer != "") & table.x.notna()]
    first_seed = asked[asked.seed == asked.seed.min()].join(placed, on="row", how="inner")
    wafers = first_seed.wafer.value_counts().index[:_WAFERS_SHOWN].tolist()
    for arm, rows in first_seed.groupby("arm", sort=False):
        outcomes = rows.drop_duplicates("row", keep="last").set_index("row").outcome
        maps = [_map(placed, outcomes, wafer, dataset.record.unit) for wafer in wafers]
        blocks += [f"{arm}, first seed, on the most queried wafers.", Gallery(maps, is_large=True)]
    if not wafers:
        blocks.append("There are no wafer maps, since no queried defect has a position on a wafer.")
    return Section("Queries on the wafer", blocks)


def _map(placed: pd.DataFrame, outcomes: pd.Series, wafer: str, unit: str) -> Picture:
    defects = placed[placed.wafer == wafer]
    outline = Outline.of(defects.geometry.iloc[0], placed[["x", "y"]].to_numpy(float), unit)
    shown = outcomes.reindex(defects.index, fill_value=_PASSED_OVER)
    return wafer_map(
        outline, defects[["x", "y"]].to_numpy(float), shown, {_PASSED_OVER: GREY} | _OUTCOMES, wafer
    )
