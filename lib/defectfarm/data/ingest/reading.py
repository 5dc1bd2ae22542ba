"""Reads manifests, annotations, KLARF files, folders and images as one table of defects."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from defectfarm.data.defects import TRACE, view_column
from defectfarm.data.ingest import annotations, paths
from defectfarm.data.ingest.cells import plain_cells
from defectfarm.data.ingest.folders.layouts import read_export, read_folder
from defectfarm.data.ingest.klarf import is_klarf
from defectfarm.data.ingest.klarf.listing import FIRST
from defectfarm.data.ingest.listings import data_frame_rows, klarf_rows, located, manifest_rows
from defectfarm.data.ingest.manifests import COLUMNS, parse_numbers
from defectfarm.data.ingest.memory import Given, NamedRows, files_and_rows
from defectfarm.data.ingest.names import SPLIT_NAMES, is_image, suffix
from defectfarm.data.ingest.sources import Source
from defectfarm.data.ingest.views import ImageChoice, klarf_choices
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.errors import UserError
from defectfarm.wording import counted


def read_sources(
    sources: Sequence[Given],
    columns: Mapping[str, str] | None = None,
    image: ImageChoice = None,
    views: Sequence[str] | None = None,
    encoding: str | None = None,
    to_predict: bool = False,
) -> Source:
    """`columns` gives a manifest's own header for any of ours. `image` picks among a KLARF
    defect's images, by their places in the list, from 1, or by their labels. `views` are those
    that a model or a data set needs; unset, all that the sources have are read.
    """
    source = Source([], columns or {}, klarf_choices(image), encoding, to_predict)
    given = files_and_rows(sources, source.columns, source.held)
    source.named = [one for one in given if isinstance(one, Path)]
    if not given:
        raise UserError("Name a manifest, a KLARF file, a folder or an image.")
    if views is not None:  # a view that was never chosen is looked for by its label
        own = {MAIN_VIEW: FIRST} | {view: view for view in views if view != MAIN_VIEW}
        for view in source.klarf_choices.keys() - own.keys():
            raise UserError(
                f"--image names the view {view!r}, and the views are {', '.join(own)}. "
                "Say which of them an image is as --image NAME=CHOICE."
            )
        source.klarf_choices = own | source.klarf_choices
    try:
        tables = [_read(one, source) for one in given]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    table = pd.concat(tables, ignore_index=True)
    absent = {
        name: ""
        for name in (*COLUMNS, "problem", "klarf", "inspection", *TRACE)
        if name not in table
    }
    table = source.table = table.assign(**absent).fillna("").astype(str)
    for name in ("label", "wafer", "lot", "group"):  # é is one name, however it was typed
        table[name] = plain_cells(table[name], are_numbers=False)
    source.refuse((table.image == "") & (table.klarf == ""), "the image is blank")
    _settle_views(source, views)
    for column in ("x", "y", "pixel_x", "pixel_y"):
        table[column], causes = parse_numbers(table[column], column)
        source.refuse(causes != "", causes)
    for x, y in (("x", "y"), ("pixel_x", "pixel_y")):
        source.refuse(table[x].isna() != table[y].isna(), f"{x} and {y} must be given together")
    for view in source.views:
        _check_view(source, view)
    split = table.split.str.lower().map({**SPLIT_NAMES, "": ""})
    source.refuse(split.isna(), "the split '" + table.split + "' is not train, validation or test")
    table["split"] = split.fillna("").astype(str)
    if without := len(table) - len(source.with_images()):
        source.notes.append(f"the import passes over {counted(without, 'defect')} with no image")
    return source


def _settle_views(source: Source, needed: Sequence[str] | None) -> None:
    table = source.table
    found = [name.removeprefix("image.") for name in table if name.startswith("image.")]
    if needed is None:
        # A KLARF file's images count by default only if the other files have them too.
        optional = source.klarf_views.keys() - source.klarf_choices.keys()
        rows = table[table.image != ""]
        needed = [v for v in found if v not in optional or (rows[f"image.{v}"] != "").all()]
    for view in (view for view in needed if view not in (MAIN_VIEW, *found)):
        in_python = f", or each defect as {{{MAIN_VIEW!r}: image, {view!r}: image}}"
        raise UserError(
            f"The view {view!r} is needed, and the source lacks it. Give its files in a "
            f"manifest's column image.{view}{in_python if source.held else ''}."
        )
    source.views = [MAIN_VIEW, *sorted(set(needed) & set(found))]
    source.notes += [f"the view {view!r} is not used" for view in found if view not in needed]


def _check_view(source: Source, view: str) -> None:
    table = source.table
    image, path, page, problem = (
        view_column(n, view) for n in ("image", "path", "page", "problem")
    )
    if view != MAIN_VIEW:
        cause = table.get(problem, pd.Series("", table.index)).replace("", "it is blank")
        is_missing = (table.image != "") & (table[image] == "")
        source.refuse(is_missing, f"the view {view!r} is missing: " + cause)
    causes = paths.ambiguities(table[image], table[path])
    source.refuse(causes != "", causes)
    pages, causes = parse_numbers(table.get(page, pd.Series("", table.index, dtype=str)), page)
    source.refuse(causes != "", causes)
    is_page = (pages % 1 == 0) & pages.between(1, 2**31)
    source.refuse(pages.notna() & ~is_page, f"the {page} is not a whole number from 1")
    table[page] = pages.where(is_page, 0).astype(int)


def _read(path: Path | NamedRows, source: Source) -> pd.DataFrame:
    if isinstance(path, NamedRows):
        source.layouts.append("DataFrame")
        return data_frame_rows(path, source)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        return read_folder(path, source)
    if is_image(path.name):
        source.layouts.append("images")
        table = pd.DataFrame({"image": [path.name], "origin": str(path)})
        return located(table, str(path), path.parent)
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    if is_klarf(path):
        source.layouts.append("KLARF")
        return klarf_rows(path, source)
    if suffix(path.name) in annotations.SUFFIXES:
        return read_export(path, source)
    source.layouts.append("manifest")
    return manifest_rows(path, source)
