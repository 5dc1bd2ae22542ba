"""What the columns of a table of defects say: views, places in the frame, wafers and counts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.data.preprocessing import MAIN_VIEW, Position

METADATA = "meta."
"""The prefix under which a source's other columns are kept."""
TRACE = ("step", "tool", "time", "geometry")
"""Columns that say how a defect's wafer was inspected. Its `geometry` is JSON."""


def view_column(name: str, view: str) -> str:
    """`frame` for the defect's own image, and `frame.reference` for its reference."""
    return name if view == MAIN_VIEW else f"{name}.{view}"


def one_row_a_view(table: pd.DataFrame, views: Iterable[str], names: Sequence[str]) -> pd.DataFrame:
    """These columns of every view, under their plain names. Rows keep their index."""
    return pd.concat(
        table[[view_column(name, view) for name in names]].set_axis(names, axis=1) for view in views
    )


def positions(table: pd.DataFrame) -> list[Position | None]:
    """Each defect's place in its frame, in whole pixels."""
    places = np.floor(table[["pixel_x", "pixel_y"]].to_numpy(float))
    return [(int(x), int(y)) if x == x and y == y else None for x, y in places.tolist()]


def wafer_keys(table: pd.DataFrame) -> pd.Series:
    """Wafer 7 of one lot is not wafer 7 of the next."""
    named_by_lot = (table.lot != "") & (table.wafer != "")
    return table.wafer.mask(named_by_lot, table.lot + "/" + table.wafer)


def inspection_keys(table: pd.DataFrame) -> pd.Series:
    """A wafer that was inspected twice has two maps, though it stays one block."""
    wafers = wafer_keys(table)
    return wafers.mask((wafers != "") & (table.inspection != ""), wafers + ", " + table.inspection)


def defect_names(table: pd.DataFrame) -> list[str]:
    """Each says enough to find the defect: its image, page and position."""
    pages = [f", page {page}" if page else "" for page in table.page.tolist()]
    places = [f" at ({at[0]}, {at[1]})" if at else "" for at in positions(table)]
    return [*map("".join, zip(table.image.tolist(), pages, places, strict=True))]


def tally(table: pd.DataFrame) -> dict[str, Any]:
    def counts(names: pd.Series) -> dict[str, int]:
        return dict(sorted(names[names != ""].value_counts().to_dict().items()))

    return {
        "rows": len(table),
        "classes": counts(table.label),
        "unlabelled": int((table.label == "").sum()),
        "wafers": counts(wafer_keys(table)),
        "splits": counts(table.split),
    }
