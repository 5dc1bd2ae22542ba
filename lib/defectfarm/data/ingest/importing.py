"""Stores a source as a data set or as its next version, whole or not at all."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pandas as pd

from defectfarm.data.borders import NO_BORDER, Border
from defectfarm.data.defects import METADATA, TRACE, one_row_a_view, view_column
from defectfarm.data.extremes import Extremes
from defectfarm.data.ingest.manifests import COLUMNS
from defectfarm.data.ingest.scales import deep_levels, white_in_8_bits
from defectfarm.data.ingest.sources import Source, refuse_problems
from defectfarm.data.ingest.survey import Survey, survey
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.data.store.datasets import FRAME_FACTS, Dataset, versioned
from defectfarm.data.store.records import DatasetRecord
from defectfarm.errors import UserError
from defectfarm.workspace.storage import Location, checked_name, unique_stamp

_FACTS = ["frame", "colour", "depth", *Extremes._fields, "thumbnail"]


@dataclass(frozen=True)
class ImportOptions:
    unit: str | None = None
    """Of x and y. Unset, mm for KLARF files and dies for manifests."""
    split_by_lot: bool = False
    skip_bad_rows: bool = False
    add: bool = False
    relabel: bool = False
    border: Border | None = None
    """Unset, that of the data set that is added to."""


def store(
    source: Source,
    name: str,
    options: ImportOptions = ImportOptions(),
    inherited: dict[str, Any] | None = None,
    unstored: pd.Series | None = None,
) -> tuple[Dataset, Survey]:
    """`unstored` has the labels that the data set's campaign has given, by id."""
    folder = Dataset.location(checked_name(name, "data set"))
    onto = Dataset.open(name) if options.add or options.relabel else None
    settled = _settled(source, options, onto) | (inherited or {})
    _clear_killed_imports(folder / "frames")
    shards, is_needed = folder / "frames" / unique_stamp(), False
    try:
        by_lot, border = settled["split_by_lot"], settled["border"]
        found = survey(source, by_lot, shards, onto, options.relabel, unstored, border)
        if not options.skip_bad_rows:
            refuse_problems(
                source.problems(),
                "Nothing was imported. Mend these, or leave them out with --skip-bad-rows:",
            )
        if found.table.empty:
            refuse_problems(
                [*source.problems(), *source.notes] or ["it lists no defect"],
                "There is no image to import:",
            )
        if onto and not found.added + found.relabelled:
            return onto, found
        table = _stored_columns(found.table, source.views)
        frames = one_row_a_view(found.table, source.views, [*_FACTS, "shard"])
        record = versioned(_describe(found.table, frames, name, settled), table)
        if onto is None and Dataset.exists(name):
            return _same_as_stored(record), found
        new = frames[frames.shard.str.startswith(shards.name)]
        used = {f"{shard}.parquet" for shard in new.shard.unique()}
        for shard in shards.children():
            if f"{shards.name}/{shard.name}" not in used:
                shard.delete()
        if len(new):
            (shards / FRAME_FACTS).write_table(new.drop_duplicates("frame")[_FACTS])
        try:
            return Dataset.publish(record, table, onto), found
        finally:
            is_needed = (folder / "versions" / f"{record.version}.json").exists()
    finally:
        if not is_needed:
            shards.delete()
            folder.delete_if_empty()


def _stored_columns(table: pd.DataFrame, views: list[str]) -> pd.DataFrame:
    texts = [
        *sorted(column for column in table if column.startswith(METADATA)),
        "inspection",
        *TRACE,
    ]
    further = [
        view_column(name, view) for view in views[1:] for name in ("image", "frame", "shard")
    ]
    table = table[["id", *COLUMNS, "block", "frame", "width", "height", *texts, "shard", *further]]
    return table.fillna(dict.fromkeys(texts, ""))


def _clear_killed_imports(frames: Location) -> None:
    """No version uses a folder without its facts, and no import is still at work after a day."""
    for shards in frames.children():
        if (
            shards.name < unique_stamp(ago=timedelta(days=1))
            and not (shards / FRAME_FACTS).exists()
        ):
            shards.delete()


def _same_as_stored(record: DatasetRecord) -> Dataset:
    if (stored := Dataset.open(record.name)).has_version(record.version):
        return stored
    raise UserError(
        f"A different data set is already named {record.name!r}. Add to it with --add, "
        "or choose another name."
    )


def _settled(source: Source, options: ImportOptions, onto: Dataset | None) -> dict[str, Any]:
    """What holds for a whole data set, and so for all that is added to it."""
    before = onto.record if onto else None
    table, unit = source.table, options.unit or (before.unit if before else None)
    if (table.x.notna() & (table.klarf != "")).any():
        has_others = (table.x.notna() & (table.klarf == "")).any()
        if (unit or ("dies" if has_others else "mm")) != "mm":
            raise UserError(
                "KLARF positions are in mm. All others beside them must be too: --unit mm."
            )
        unit = "mm"
    if before and unit != before.unit:
        raise UserError(f"The positions of {before.name} are in {before.unit}, not in {unit}.")
    if before and options.border not in (None, before.border):
        raise UserError(
            f"The border of {before.name} is {before.border}, not {options.border}. Leave out "
            "--border, or import everything under another name."
        )
    image = source.klarf_views.get(MAIN_VIEW)
    if before:
        _check_same_images(source, before)
    return {
        "unit": unit or "dies",
        "border": before.border if before else options.border or NO_BORDER,
        "split_by_lot": options.split_by_lot or bool(before and before.split_by_lot),
        "klarf_image": image or (before and before.klarf_image),
        "views": source.views,
        "klarf_views": (before.klarf_views if before else {})
        | {
            view: source.klarf_views[view]
            for view in source.views[1:]
            if view in source.klarf_views
        },
        "class_codes": (before.class_codes if before else {}) | source.class_codes,
    } | (before.model_dump(include={"lineage", "labelled_until"}) if before else {})


def _check_same_images(source: Source, before: DatasetRecord) -> None:
    for view, stored in {MAIN_VIEW: before.klarf_image, **before.klarf_views}.items():
        if stored and (chosen := source.klarf_views.get(view, stored)) != stored:
            raise UserError(
                f"{before.name} holds each defect's image {stored!r}, not {chosen!r}, as the view "
                f"{view!r}."
            )


def _describe(
    table: pd.DataFrame, frames: pd.DataFrame, name: str, settled: dict[str, Any]
) -> DatasetRecord:
    frames = frames.join(table[["origin", "split"]])
    deep = frames[frames.depth != "uint8"]
    flags = table.get(METADATA + "synthetic", pd.Series(dtype=str))
    measured = {
        "name": name,
        "rows": len(table),
        "classes": sorted(set(table.label.unique()) - {""}),
        "channels": 3 if frames.colour.any() else 1,
        "depth": deep.depth.mode()[0] if len(deep) else "uint8",
        "levels": deep_levels(deep) if len(deep) else None,
        "white_in_8_bits": white_in_8_bits(frames[frames.depth == "uint8"]),
        "synthetic": flags.str.lower().isin(["true", "yes", "1"]).any(),
    }
    return DatasetRecord.model_validate(measured | settled)
