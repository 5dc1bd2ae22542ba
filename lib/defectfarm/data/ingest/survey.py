"""Opens every image of a source, finds what is wrong, and works out the data set that it gives."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.data.borders import NO_BORDER, Border
from defectfarm.data.defects import one_row_a_view, positions, tally, view_column
from defectfarm.data.extremes import Extremes
from defectfarm.data.frames import content_hash
from defectfarm.data.ingest import audit
from defectfarm.data.ingest.audit import near_duplicates
from defectfarm.data.ingest.scanning import FrameFacts, scan
from defectfarm.data.ingest.sources import Source
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.data.store import splits
from defectfarm.data.store.cropping import large_frame_notes
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.wording import counted
from defectfarm.workspace.storage import Location


@dataclass
class Survey:
    source: Source
    table: pd.DataFrame
    """The stored defects and then the new usable ones, each with its id, split and frame."""
    added: int
    relabelled: int

    def summary(self) -> dict[str, Any]:
        """`problems` stop an import, and `notes` do not."""
        source = self.source
        duplicates = self._files(_usable(source.table)) - self._files(self.table.tail(self.added))
        return tally(self.table) | {
            "views": source.views,
            "layout": ", ".join(dict.fromkeys(source.layouts)),
            "passed_over": dict(
                source.passed_over + Counter({"duplicate images": len(duplicates)})
            ),
            "problems": source.problems(),
            "notes": source.notes,
        }

    def of_stored_rows(self) -> dict[str, Any]:
        """Also counts the files that only rows with problems name."""
        rows, summary = self.source.table, self.summary()
        if named := self._files(rows[rows.problem != ""]):
            named -= self._files(_usable(rows))
        if skipped := sum(Path(path).is_file() for path in named):
            summary["passed_over"]["images left out by --skip-bad-rows"] = skipped
        return summary

    def of_all_rows(self) -> dict[str, Any]:
        """Also counts the rows that cannot be imported, such as KLARF defects without images."""
        rows = self.source.table
        listed = tally(pd.concat([self.table, rows[(rows.frame == "") | (rows.problem != "")]]))
        wafers = dict.fromkeys(self.source.wafers, 0) | listed["wafers"]
        usable = self.summary()
        others = {"wafers": wafers, "splits": usable["splits"], "usable": usable["rows"]}
        return usable | listed | others | {"inspections": self.source.inspections}

    def _files(self, rows: pd.DataFrame) -> set[str]:
        return set(one_row_a_view(rows, self.source.views, ["path"]).path.tolist())


def survey(
    source: Source,
    split_by_lot: bool = False,
    shards: Location | None = None,
    onto: Dataset | None = None,
    relabel: bool = False,
    unstored: pd.Series | None = None,
    border: Border = NO_BORDER,
) -> Survey:
    """With `shards`, the images are packed there. `onto` is the data set that is added to.

    `unstored` has the labels that its campaign has given since, by id.
    """
    if source.in_memory():
        raise UserError("Only `predict` takes images in memory. Save them, and give their paths.")
    _measure_frames(source, shards, border)
    _identify(source, border)
    audit.refuse_second_labels(source)
    audit.refuse_second_spellings(source, onto.record.classes if onto else [])
    stored = source.table[:0] if onto is None else _stored_rows(onto)
    if not relabel:
        _refuse_new_labels(source, stored, unstored)
    table = _usable_after(stored, source, split_by_lot)
    if len(divided := audit.divided_blocks(table)):
        causes = divided.reindex(source.table.index).astype(str)
        # New rows can also tie two stored splits together.
        bridges = table.index[table.block.isin(table.block[divided.index[divided.index < 0]])]
        source.refuse(causes.notna(), causes)
        source.refuse(
            causes.index.to_series().isin(bridges),
            "it ties together defects that are stored in different splits",
        )
        table = _usable_after(stored, source, split_by_lot)
    # A repeat gives its label and its ties, and then counts once.
    labels = table[table.label != ""].drop_duplicates("id", keep="last").set_index("id").label
    table["label"] = table.id.map(labels).astype(str).fillna("")
    table["split"] = (
        table.split.where(table.split != "").groupby(table.block).transform("first").fillna("")
    )
    _note_repeats(source, table[len(stored) :])
    table = table.drop_duplicates("id").reset_index(drop=True)
    if len(table):
        _split(source, table)
        source.notes += large_frame_notes(table, border)
    relabelled = int((table.label[: len(stored)].to_numpy() != stored.label.to_numpy()).sum())
    return Survey(source, table, len(table) - len(stored), relabelled)


def _measure_frames(source: Source, shards: Location | None, border: Border) -> None:
    """A defect's views are read one after another, so that they mostly share a shard."""
    listed = one_row_a_view(source.table, source.views, ["image", "path", "page"])
    listed = listed[listed.image != ""].sort_index(kind="stable")
    wanted = listed[["path", "page"]].drop_duplicates()
    wanted = wanted.sort_values(["path", "page"]) if wanted.page.any() else wanted
    frames = list(zip(wanted.path.tolist(), wanted.page.tolist(), strict=True))
    found = pd.DataFrame([*scan(frames, shards, border), FrameFacts()])
    places = pd.MultiIndex.from_frame(wanted)
    for view in source.views:
        keys = pd.MultiIndex.from_frame(one_row_a_view(source.table, [view], ["path", "page"]))
        facts = found.iloc[places.get_indexer(keys)].reset_index(drop=True)
        if border and view != MAIN_VIEW:
            _measure_other_sizes(facts, list(keys), source.table, border)
        source.table = source.table.join(_of_view(facts, view))
        source.refuse(
            facts.error != "", facts.error if view == MAIN_VIEW else f"{view}: " + facts.error
        )
        if resized := ((facts.frame != "") & (facts.width != source.table.width)).sum():
            source.notes.append(
                f"the view {view!r} is scaled to the main image for {counted(resized, 'defect')}"
            )
    source.table["page"] *= source.table.is_page


def _measure_other_sizes(
    facts: pd.DataFrame, frames: list[tuple[str, int]], table: pd.DataFrame, border: Border
) -> None:
    """A view's border scales with its size, which only the first pass has told."""
    sizes = facts[["width", "height"]].assign(across=table.width, down=table.height)
    sizes = sizes[(sizes > 0).all(axis=1)]
    measured = ["colour", *Extremes._fields, "thumbnail"]
    for (width, height, *size), rows in sizes.groupby(list(sizes)).groups.items():
        if (own := border.scaled(size, (width, height))) != border:
            again = pd.DataFrame(scan([frames[row] for row in rows], border=own), rows)
            facts.loc[rows, measured] = again[measured]
            facts.loc[rows, "error"] = own.why_unusable(width, height, None)


def _of_view(facts: pd.DataFrame, view: str) -> pd.DataFrame:
    return facts.rename(columns=lambda name: view_column(name, view))


def _identify(source: Source, border: Border) -> None:
    """A defect's id comes from its image's content, page and place in the frame."""
    table = source.table
    frames, places = table.frame.tolist(), positions(table)
    keys = zip(frames, table.page.tolist(), places, strict=True)
    table["id"] = pd.Series(
        [content_hash(f"{frame} {page} {place}".encode()) for frame, page, place in keys], dtype=str
    )
    sized = zip(table.width.tolist(), table.height.tolist(), places, strict=True)
    has_border = bool(border)
    causes = pd.Series(
        [border.why_unusable(w, h, at) if at or has_border else "" for w, h, at in sized], dtype=str
    )
    source.refuse((table.frame != "") & (causes != ""), causes)


def _stored_rows(dataset: Dataset) -> pd.DataFrame:
    """Numbered below zero, apart from the source's."""
    table, facts = dataset.table, dataset.frame_facts()
    for view in dataset.record.views:
        table = table.join(_of_view(facts, view), on=view_column("frame", view))
    return table.assign(origin="the stored " + table.image).set_axis(np.arange(-len(table), 0))


def _refuse_new_labels(source: Source, stored: pd.DataFrame, unstored: pd.Series | None) -> None:
    table = source.table
    before = table.id.map(stored.set_index("id").label).astype(str).fillna("")
    if unstored is not None:  # a row that only repeats its stored label overrules nobody
        before = before.mask(
            before != table.label, table.id.map(unstored).astype(str).fillna(before)
        )
    source.refuse(
        (before != "") & (table.label != "") & (before != table.label),
        "labelled '" + table.label + "', but stored as '" + before + "'; --relabel corrects it",
    )


def _usable(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows.problem == "") & (rows.frame != "")]


def _usable_after(stored: pd.DataFrame, source: Source, split_by_lot: bool) -> pd.DataFrame:
    table = pd.concat([stored, _usable(source.table)])
    return table.assign(block=splits.blocks(table, split_by_lot))


def _note_repeats(source: Source, rows: pd.DataFrame) -> None:
    if len(repeats := rows[rows.duplicated("id")]):
        first = repeats.id.map(rows.drop_duplicates("id").set_index("id").origin)
        source.notes.append(
            f"duplicates count once, which leaves out {counted(len(repeats), 'row')}: "
            + audit.examples(repeats.origin + " of " + first)
        )


def _split(source: Source, table: pd.DataFrame) -> None:
    """Near duplicates stay together too, unless splits that are given part them."""
    frames = table.drop_duplicates("frame")
    pairs = frames.index.to_numpy()[near_duplicates(frames.thumbnail)]
    blocks = table.block.to_numpy()
    table["block"] = splits.joined(blocks[pairs], blocks.max() + 1)[blocks]
    table["split"] = splits.assign_splits(table)
    table["block"] = table.groupby(["block", "split"]).ngroup()
    source.notes += audit.duplicate_notes(table, pairs) + audit.thin_splits(table)
