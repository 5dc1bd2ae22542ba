"""Opens every image of a source and finds what is wrong, before anything is stored."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from defectfarm.data import images, splits
from defectfarm.data.preprocessing import check_inside
from defectfarm.data.sources import Source, positions, read_image_file, read_sources
from defectfarm.errors import UserError


class _FrameFacts(NamedTuple):
    frame: str = ""
    width: int = 0
    height: int = 0
    colour: bool = False
    depth: str = "uint8"
    darkest: float = np.nan
    brightest: float = np.nan
    error: str = ""


@dataclass
class Survey:
    table: pd.DataFrame
    """One row a defect, with its id, its split and the facts of its frame."""
    problems: list[str]
    """What stops an import."""
    notes: list[str]
    """What does not."""

    def summary(self) -> dict[str, Any]:
        return {**tally(self.table), "problems": self.problems, "notes": self.notes}


def tally(table: pd.DataFrame) -> dict[str, Any]:
    def counts(names: pd.Series) -> dict[str, int]:
        return dict(sorted(names[names != ""].value_counts().to_dict().items()))

    return {
        "rows": len(table),
        "classes": counts(table.label),
        "unlabelled": int((table.label == "").sum()),
        "wafers": counts(splits.wafer_keys(table)),
        "splits": counts(table.split),
    }


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def survey(paths: Sequence[Path | str], split_by_lot: bool = False) -> Survey:
    source = read_sources(paths)
    files = source.table.path.unique()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        facts = pd.DataFrame(list(pool.map(_frame_facts, files)), files)
    table = source.table = source.table.join(facts, on="path")
    source.refuse((table.error != "") & (table.image != ""), table.error)
    _identify(source)
    _refuse_second_labels(source)
    table["block"] = splits.blocks(table, split_by_lot)
    source.problems += splits.divided_blocks(table)

    # Of a defect's repeats, a labelled one stays. The blocks already know all of their wafers.
    by_label = table.sort_values("label", key=lambda label: label == "", kind="stable")
    repeats = (by_label.duplicated("id") & (by_label.frame != "")).sort_index()
    table["split"] = splits.assign_splits(table)
    table = table[~repeats].reset_index(drop=True)
    notes = (
        [f"{repeats.sum()} rows repeat an earlier defect and count once"] if any(repeats) else []
    )
    return Survey(table, source.problems, notes + _thin_splits(table))


def _frame_facts(path: str) -> _FrameFacts:
    try:
        content = read_image_file(path)
        frame = images.decode(content)
    except UserError as error:
        return _FrameFacts(error=str(error))
    height, width = frame.shape[:2]
    facts = _FrameFacts(content_hash(content), width, height, images.is_colour(frame))
    if frame.dtype == np.uint8:
        return facts
    darkest, brightest = float(frame.min()), float(frame.max())
    return facts._replace(depth=frame.dtype.name, darkest=darkest, brightest=brightest)


def _identify(source: Source) -> None:
    """A defect's id comes from its image's content, page and place in the frame."""
    table, ids = source.table, []
    facts = table[["frame", "width", "height", "origin"]].itertuples(index=False)
    for (frame, width, height, origin), position in zip(facts, positions(table), strict=True):
        ids.append(content_hash(f"{frame} 0 {position}".encode()))
        try:
            if frame and position:
                check_inside(width, height, position)
        except UserError as error:
            source.problems.append(f"{origin}: {error}")
    table["id"] = ids


def _refuse_second_labels(source: Source) -> None:
    table = source.table
    labelled = table[(table.label != "") & (table.frame != "")]
    first = labelled.groupby("id")[["label", "origin"]].transform("first").reindex(table.index)
    source.refuse(
        first.label.notna() & (first.label != table.label),
        "labelled '" + table.label + "', but the same defect is '" + first.label + "' in "
        + first.origin,
    )  # fmt: skip


def _thin_splits(table: pd.DataFrame) -> list[str]:
    labelled = table[table.label != ""]
    return [
        f"the class {label!r} has no image in {' or '.join(absent)}"
        for label, rows in labelled.groupby("label")
        if (absent := [name for name in splits.SHARES if name not in set(rows.split)])
    ]
