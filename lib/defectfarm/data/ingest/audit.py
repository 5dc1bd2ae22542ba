"""What is wrong with a source's rows when they are seen together."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from defectfarm.data.ingest import tree
from defectfarm.data.ingest.scanning import THUMBNAIL_SIDE
from defectfarm.data.ingest.sources import Source
from defectfarm.data.store.splits import SHARES


def refuse_second_labels(source: Source) -> None:
    """Both rows are refused, since either may be the wrong one."""
    table = source.table
    usable = table[(table.label != "") & (table.problem == "") & (table.frame != "")]
    labelled = usable[usable.id.duplicated(keep=False)]
    for end in ("first", "last"):
        other = labelled.groupby("id")[["label", "origin"]].transform(end).reindex(table.index)
        source.refuse(
            other.label.notna() & (other.label != table.label),
            "labelled '" + table.label + "', but the same defect is '" + other.label + "' in "
            + other.origin,
        )  # fmt: skip


def refuse_second_spellings(source: Source, stored: list[str]) -> None:
    """Of labels that differ only in case, the stored or the more common one stands."""
    labels = source.table.label
    usual = {name.casefold(): name for name in [*labels.value_counts().index[::-1], *stored]}
    meant = labels.map({name: usual[name.casefold()] for name in labels.unique()}).astype(str)
    source.refuse(
        labels != meant, "the label '" + labels + "' differs from '" + meant + "' only in case"
    )


def divided_blocks(table: pd.DataFrame) -> pd.Series:
    """The cause for each row whose split differs from the first in its block."""
    given = table[table.split != ""]
    first = given.groupby("block")[["split", "origin"]].transform("first")
    rows, first = given[first.split != given.split], first[first.split != given.split]
    return (
        "it is in " + rows.split + " and " + first.origin + " is in " + first.split
        + ", but a wafer, group or image ties them together"
    )  # fmt: skip


def duplicate_notes(table: pd.DataFrame, pairs: NDArray[np.int64]) -> list[str]:
    """`pairs` are rows whose frames are near duplicates."""
    one, other = (table.iloc[rows].reset_index() for rows in pairs.T)
    whole = one.pixel_x.isna() & other.pixel_x.isna() & (one.label != "") & (other.label != "")
    kinds = {
        "are near duplicates": one.split == other.split,
        "are near duplicates on both sides of a split": one.split != other.split,
        "are near duplicates with two labels": whole & (one.label != other.label),
    }
    names = one.origin + " and " + other.origin
    return [
        f"{rows.sum()} pairs of images {what}: {examples(names[rows])}"
        for what, rows in kinds.items()
        if rows.any()
    ]


def thin_splits(table: pd.DataFrame) -> list[str]:
    return [
        f"the class {label!r} is too small to split: it has no image in {' or '.join(absent)}"
        for label, present in table[table.label != ""].groupby("label").split.unique().items()
        if (absent := [name for name in SHARES if name not in present])
    ]


def examples(names: pd.Series) -> str:
    return tree.examples(names[:100], "; ")


_CLOSE = 1.5
"""Root mean square difference of two thumbnails, in grey levels."""
_LARGEST_STEP = 6
_NEIGHBOURS = 8
_STANDS_OUT = 3
_DIMENSIONS = 8
_ROWS_AT_ONCE = 4096


def near_duplicates(thumbnails: Iterable[bytes]) -> NDArray[np.int64]:
    """Pairs of places in `thumbnails`.

    Good dies all look alike, so a pair counts only if it is much closer than its other neighbours.
    """
    from scipy.spatial import KDTree  # slow to import, so the scan does that while it waits

    cells = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE**2)
    if len(cells) < 2:
        return np.empty((0, 2), np.int64)
    axes = np.random.default_rng(0).standard_normal((cells.shape[1], _DIMENSIONS), np.float32)
    axes /= np.sqrt(axes.size)  # distances are then about the root mean square difference
    parts = np.array_split(np.arange(len(cells)), 1 + len(cells) // _ROWS_AT_ONCE)
    tree = KDTree(np.concatenate([cells[part] @ axes for part in parts]))
    pairs = []
    for part in parts:
        # Most frames have no close neighbour, which a narrow search shows quickly.
        nearest = tree.query(tree.data[part], [2], 1, distance_upper_bound=2 * _CLOSE, workers=-1)[
            0
        ]
        rows = part[np.isfinite(nearest[:, 0])]
        reach = 2 * _CLOSE * _STANDS_OUT
        others = tree.query(
            tree.data[rows], _NEIGHBOURS, 1, distance_upper_bound=reach, workers=-1
        )[1]
        steps = np.abs(cells[others % len(cells)].astype(np.int16) - cells[rows, None])
        distance = np.sqrt(np.square(steps, dtype=np.float32).mean(2))
        distance[others == len(cells)] = np.inf
        same = (distance <= _CLOSE) & (steps.max(2) <= _LARGEST_STEP) & (others != rows[:, None])
        same &= _STANDS_OUT * distance < distance.max(1, keepdims=True)
        same &= cells[rows].std(1, keepdims=True) > 2 * distance  # blank frames match by chance
        pairs.append(np.column_stack([rows[same.nonzero()[0]], others[same]]))
    return np.unique(np.sort(np.concatenate(pairs), 1), axis=0)
