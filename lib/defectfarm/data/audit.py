"""What is wrong with a source's rows when they are seen together."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from defectfarm.data.sources import Source
from defectfarm.data.splits import SHARES

_EXAMPLES = 5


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
    return "; ".join(names[:_EXAMPLES]) + "; ..." * (len(names) > _EXAMPLES)
