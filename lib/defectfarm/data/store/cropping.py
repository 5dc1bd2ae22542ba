"""Chooses a data set's crop, and says where the default would lose or betray the defect."""

from typing import Literal

import pandas as pd

from defectfarm.data.borders import Border
from defectfarm.errors import UserError

CropSetting = int | Literal["auto", "frame"]
DEFAULT_CROP = 64
_LARGE = 4 * DEFAULT_CROP


def crop_side(crop: CropSetting, table: pd.DataFrame, border: Border) -> int | None:
    """None takes the whole frame."""
    if crop == "frame" or not table.pixel_x.notna().any():
        return crop if isinstance(crop, int) else None
    if not (cause := _telling_positions(table, border)):
        return crop if isinstance(crop, int) else DEFAULT_CROP
    if crop == "auto" and longest_sides(table, border).max() <= DEFAULT_CROP:
        return None
    raise UserError(
        f"{cause}. A crop around a position is off the frame's centre, so its offset and padding "
        "would give the class away. Give every row pixel_x and pixel_y, or set crop=frame."
    )


def large_frame_notes(table: pd.DataFrame, border: Border) -> list[str]:
    sides = longest_sides(table, border)
    large = sides[table.pixel_x.isna() & (sides > _LARGE)]
    if large.empty:
        return []
    width, height = table.loc[large.idxmax(), ["width", "height"]].tolist()
    found = f"{len(large):,} frames of up to {width} × {height} px have no position"
    if table.pixel_x.notna().any():
        return [
            f"{found}, and others have one. Give them pixel_x and pixel_y, or a job needs "
            "crop=frame, which shrinks each whole frame to the model's size"
        ]
    header = "" if border else ". Hide a burnt-in header from models with --border, as in top=120"
    return [
        f"{found}, so by default a job shrinks each to the model's size, as little as "
        f"{DEFAULT_CROP} px, and a small defect is lost. If defects are at the centre, give it "
        f"crop=N, such as crop=128, to cut N px around {border.centre(width, height)}. Otherwise "
        f"give pixel_x and pixel_y, or a larger size=N{header}"
    ]


def longest_sides(table: pd.DataFrame, border: Border) -> pd.Series:
    """Of what the border leaves of each row's frame."""
    return pd.concat(border.size_inside(table.width, table.height), axis=1).max(axis=1)


def _telling_positions(table: pd.DataFrame, border: Border) -> str:
    """Empty unless the classes differ in whether their rows have positions."""
    if table.pixel_x.notna().all():
        return ""
    rows = table[(table.label != "") & (table.split != "test")]
    placed = rows.pixel_x.notna()
    shares = placed.groupby(rows.label).mean()
    if not (shares.min() == 0 < shares.max() or shares.max() - shares.min() >= 0.5):
        return ""
    places = rows.loc[placed, ["width", "height", "pixel_x", "pixel_y"]].astype(int)
    cells = places.drop_duplicates().itertuples(index=False)
    if all(border.centre(width, height) == (x, y) for width, height, x, y in cells):
        return ""
    return (
        f"{shares.max():.0%} of the rows of {shares.idxmax()!r} have a position, and "
        f"{shares.min():.0%} of those of {shares.idxmin()!r}"
    )
