"""Where a simulation's queries lay, and what the spatial filter did with them."""

import pandas as pd

from defectfarm.data.datasets import Dataset
from defectfarm.data.splits import inspection_keys
from defectfarm.reports.page import Picture, Section, Table
from defectfarm.reports.plots import drawing

_WAFERS_SHOWN = 4
_MARKS = {"kept": ("o", "C0"), "refilled": ("s", "C2"), "dropped": ("x", "C3")}


def kept_share(queries: pd.DataFrame) -> float:
    """Of the queries that the strategy wanted, the share that the filter passed."""
    return float(queries.outcome[queries.asked].eq("kept").mean())


def filter_sentence(arm: str, queries: pd.DataFrame, has_positions: bool) -> str:
    if not has_positions:
        return f"The filter of {arm} did nothing: the data set has no positions on wafers."
    if not queries.asked.any():
        return f"The filter of {arm} did nothing: there were no queries."
    share = kept_share(queries)
    if share == 1:
        return f"The filter of {arm} did nothing: it kept every query."
    if not (queries.outcome == "dropped").any():
        return (
            f"The filter of {arm} did nothing: it kept {share:.0%} of the queries, "
            "and the plain ranking was used in its place."
        )
    return f"The filter of {arm} kept {share:.0%} of the queries."


def queries_section(dataset: Dataset, queries: pd.DataFrame) -> Section:
    asked = queries[queries.outcome != "start"]
    counts = [
        [arm, *(f"{(rows.outcome == o).sum() / rows.seed.nunique():,.0f}" for o in _MARKS)]
        for arm, rows in asked.groupby("arm", sort=False)
    ]
    blocks: list[str | Table | Picture] = [
        "Kept queries were labelled. Dropped ones went back to the pool. Refilled ones were "
        "labelled to make up for a short batch.",
        Table(["Arm", *map(str.capitalize, _MARKS)], counts, "Queries a seed"),
    ]
    table = dataset.table.assign(wafer=inspection_keys(dataset.table))
    placed = table[(table.wafer != "") & table.x.notna()]
    first_seed = asked[asked.seed == asked.seed.min()].join(placed, on="row", how="inner")
    wafers = first_seed.wafer.value_counts().index[:_WAFERS_SHOWN].tolist()
    for arm, rows in first_seed.groupby("arm", sort=False):
        caption = (
            f"{arm}, first seed, on the most queried wafers. Positions in {dataset.record.unit}."
        )
        blocks.append(_maps(placed, rows.drop_duplicates("row", keep="last"), wafers, caption))
    if not wafers:
        blocks.append("There are no wafer maps, since no queried defect has a position on a wafer.")
    return Section("Queries on the wafer", blocks)


def _maps(placed: pd.DataFrame, queries: pd.DataFrame, wafers: list[str], caption: str) -> Picture:
    with drawing(caption, columns=len(wafers), height=2.9) as figure:
        for axes, wafer in zip(figure.axes, wafers, strict=True):
            defects = placed[placed.wafer == wafer]
            axes.plot(defects.x, defects.y, ".", color="#c3c9d2", markersize=4, label="not queried")
            for outcome, (marker, colour) in _MARKS.items():
                rows = queries[(queries.wafer == wafer) & (queries.outcome == outcome)]
                axes.plot(rows.x, rows.y, marker, color=colour, markersize=4, label=outcome)
            axes.update_datalim(placed[["x", "y"]].agg(["min", "max"]).to_numpy())
            axes.set(title=wafer, aspect="equal")
        figure.legend()
    return figure.picture
