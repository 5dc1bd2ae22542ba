"""Chooses a data set's crop, and says where the default would lose or betray the defect."""

from typing import Literal, NamedTuple

import pandas as pd

from defectfarm.data.borders import Border
from defectfarm.data.defects import METADATA
from defectfarm.errors import UserError

CropSetting = int | Literal["auto", "frame"]
DEFAULT_CROP = 64
_LARGE = 4 * DEFAULT_CROP
_SIDES = (DEFAULT_CROP, 128, 180, 256, 360, 512)
_SHARE_OF_A_FRAME = 0.85
"""A wider crop would mostly add padding, since a defect is seldom at the very centre."""
_ROOM_AROUND_A_BOX = 1.2


class CropChoice(NamedTuple):
    crop: int | str
    """A side, or `frame`."""
    because: str


def first_crop(table: pd.DataFrame, border: Border, size: int) -> CropChoice:
    """What the frames and their annotations suggest, for a model that takes `size` pixels."""
    if crop_side("auto", table, border) is None:
        return CropChoice("frame", "There are no positions to cut around.")
    sides, open_rows = _fitting_sides(table, border), table[table.split != "test"]
    found = CropChoice(DEFAULT_CROP, "That is the usual crop.")
    # A frame with one defect was taken to show that defect, so all of it may tell of the class.
    if open_rows.frame.duplicated().mean() < 0.1:
        widest = max(side for side in sides if side <= max(size, DEFAULT_CROP))
        if widest > DEFAULT_CROP:
            found = CropChoice(widest, "Each frame shows one defect, so most of it is used.")
    boxes = open_rows.reindex(columns=[f"{METADATA}box_width", f"{METADATA}box_height"])
    box = boxes.apply(pd.to_numeric, errors="coerce").max(axis=1).quantile(0.9)
    if _ROOM_AROUND_A_BOX * box > int(found.crop):
        side = next((side for side in sides if side >= _ROOM_AROUND_A_BOX * box), sides[-1])
        return CropChoice(side, f"Nine in ten annotated defects are up to {box:.0f} px across.")
    return found


def rival_crops(table: pd.DataFrame, border: Border, crop: int | str) -> list[int]:
    """Those worth a trial against `crop`: about half its side, and about twice."""
    if table.pixel_x.isna().all():
        # A crop that fits in every frame cannot give a frame's size away.
        half = int(_shortest_sides(table, border).min()) // 2
        sides = [side for side in _SIDES if side <= half and 2 * half >= _LARGE]
    else:
        sides = _fitting_sides(table, border) if isinstance(crop, int) else []
        # A frame without a position must lie wholly inside the crop.
        unplaced = longest_sides(table, border)[table.pixel_x.isna()]
        sides = [side for side in sides if not (unplaced > side).any()]
    if not sides or not isinstance(crop, int):
        return sides[:2][-1:]
    narrower = max((side for side in sides if side <= crop / 2), default=sides[0])
    wider = min((side for side in sides if side >= 2 * crop), default=sides[-1])
    return [side for side in (narrower, wider) if side != crop]


def _fitting_sides(table: pd.DataFrame, border: Border) -> list[int]:
    room = max(_SHARE_OF_A_FRAME * _shortest_sides(table, border).median(), DEFAULT_CROP)
    return [side for side in _SIDES if side <= room]


def _shortest_sides(table: pd.DataFrame, border: Border) -> pd.Series:
    return pd.concat(border.size_inside(table.width, table.height), axis=1).min(axis=1)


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
        f"{found}, so a job may shrink each to the model's size, as little as "
        f"{DEFAULT_CROP} px, and a small defect is then lost. If defects are at the centre, "
        f"give it crop=N, such as crop=128, to cut N px around {border.centre(width, height)}. "
        f"Otherwise give pixel_x and pixel_y, or a larger size=N{header}"
    ]


def longest_sides(table: pd.DataFrame, border: Border) -> pd.Series:
    """Of what the border leaves of each row's frame."""
    return pd.concat(border.size_inside(table.width, table.height), axis=1).max(axis=1)


def usual_frame(table: pd.DataFrame, border: Border) -> tuple[int, int]:
    """The median width and height of what the border leaves."""
    return border.size_inside(int(table.width.median()), int(table.height.median()))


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
