"""Reads manifests, DataFrames, KLARF files, folders and images as one table of defects."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from defectfarm.data.defects import METADATA, one_row_a_view, view_column
from defectfarm.data.ingest import paths
from defectfarm.data.ingest.folders import SPLIT_NAMES, by_folders, is_image, walk
from defectfarm.data.ingest.klarf import is_klarf, read_klarf
from defectfarm.data.ingest.klarf.listing import FIRST, list_defects, shared_views
from defectfarm.data.ingest.manifests import (
    COLUMNS,
    PROBLEM,
    parse_numbers,
    read_data_frame,
    read_manifest,
)
from defectfarm.data.ingest.memory import Given, InMemory, NamedRows, files_and_rows
from defectfarm.data.ingest.views import ImageChoice, klarf_choices, view_columns
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.errors import UserError

_ROWS_NAMED_ONE_BY_ONE = 20


@dataclass
class Source:
    named: list[Path]
    columns: Mapping[str, str]
    klarf_choices: dict[str, str]
    """Which of a KLARF defect's images each view is. Empty, it is all that they share."""
    encoding: str | None = None
    layouts: list[str] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    views: list[str] = field(default_factory=lambda: [MAIN_VIEW])
    klarf_views: dict[str, str] = field(default_factory=dict)
    """The choices that were read."""
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    """`COLUMNS`, with `path` (the image file), `file` (the one that lists it), `origin` (for
    messages), `problem`, `inspection`, and for a defect of a KLARF file that file as `klarf` and
    its place there as `klarf_row`.
    Such a defect need not have an image. Each further view has its `image`, `path` and `page`."""
    notes: list[str] = field(default_factory=list)
    klarfs: list[Path] = field(default_factory=list)
    wafers: list[str] = field(default_factory=list)
    """Those of KLARF files, with or without defects."""
    class_codes: dict[str, int] = field(default_factory=dict)
    held: dict[str, InMemory] = field(default_factory=dict)
    """The images that were given in memory, by their names in the table."""

    def refuse(self, rows: pd.Series, cause: str | pd.Series) -> None:
        """Marks the rows that the mask picks. Each keeps its first problem."""
        if rows.any():
            self.table["problem"] = self.table.problem.mask(
                rows & (self.table.problem == ""), cause
            )

    def with_images(self) -> pd.DataFrame:
        """Most defects of a KLARF file were never photographed, which is no fault."""
        return self.table[(self.table.image != "") | (self.table.problem != "")]

    def files(self) -> list[Path | str]:
        """All that is read."""
        read = one_row_a_view(self.table, self.views, ["path"]).path.unique()
        return [*self.named, *self.klarfs, *read]

    def in_memory(self) -> dict[str, tuple[str, InMemory]]:
        """By path, each image of a view that has no file, with its origin."""
        if not self.held:
            return {}
        listed = one_row_a_view(self.table, self.views, ["image", "path"]).join(self.table.origin)
        cells = listed[listed.image.isin(self.held)].itertuples(index=False)
        return {path: (origin, self.held[name]) for name, path, origin in cells}

    def problems(self) -> list[str]:
        """One for each bad row, but only one for a stack or frame that many rows lack."""
        bad = self.table[self.table.problem != ""]
        sharing = bad.groupby(["path", "problem"]).origin.transform("size")
        crowd = (sharing > _ROWS_NAMED_ONE_BY_ONE) & (bad.path != "")
        others = (" and " + (sharing - 1).astype(str) + " more rows").where(crowd, "")
        lines = bad.origin + others + ": " + bad.problem
        return list(lines[~(crowd & bad.duplicated(["path", "problem"]))])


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
    source = Source([], columns or {}, klarf_choices(image), encoding)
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
        name: "" for name in (*COLUMNS, "problem", "klarf", "inspection") if name not in table
    }
    table = source.table = table.assign(**absent).fillna("").astype(str)
    for name in ("label", "wafer", "lot", "group"):  # é is one name, however it was typed
        spellings = {text: unicodedata.normalize("NFC", text) for text in table[name].unique()}
        table[name] = table[name].map(spellings).astype(str)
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
        source.notes.append(f"{without} defects have no image, and are passed over")
    return source


def refuse_problems(problems: list[str], consequence: str) -> None:
    if problems:
        raise UserError("\n  ".join([consequence, *problems]))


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
        rows = read_data_frame(path.rows, path.name, path.columns)
        return _located(_of_manifest(rows, path.name), path.name, Path())
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        files = walk(path)
        others = (path / name for name in files if not is_image(name))
        if klarfs := [file for file in others if file.is_file() and is_klarf(file)]:
            return pd.concat([_read_klarf(file, source) for file in klarfs])
        table, folder = by_folders([name for name in files if is_image(name)]), path
        table["origin"] = f"{path}/" + table.image
    elif is_image(path.name):
        table, folder = pd.DataFrame({"image": [path.name], "origin": str(path)}), path.parent
    elif not path.is_file():
        raise UserError(f"{path} is not a file.")
    elif is_klarf(path):
        return _read_klarf(path, source)
    else:
        table, folder = (
            _of_manifest(read_manifest(path, source.columns, source.encoding), str(path)),
            path.parent,
        )
    return _located(table, str(path), folder)


def _of_manifest(table: pd.DataFrame, file: str) -> pd.DataFrame:
    ours = {PROBLEM: "problem", **{name: name for name in COLUMNS}}
    table = table.rename(columns=lambda name: ours.get(name, METADATA + name))
    table = table.rename(columns=view_columns(table, file))
    for name in _image_columns(table):
        table[name] = table[name].str.replace("\\", "/")
    for step in (name for name in table if name.casefold() == METADATA + "step"):
        table["inspection"] = table[step]
    return table.assign(origin=f"{file}, row " + table.index.astype(str))


def _located(table: pd.DataFrame, file: str, folder: Path) -> pd.DataFrame:
    if table.empty:
        raise UserError(f"{file} holds no images.")
    found = {
        "path" + name.removeprefix("image"): paths.resolved(table[name], folder)
        for name in _image_columns(table)
    }
    return table.assign(file=file, **found)


def _image_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name.partition(".")[0] == "image"]


def _read_klarf(path: Path, source: Source) -> pd.DataFrame:
    if any(path.samefile(other) for other in source.klarfs):
        return pd.DataFrame()
    klarf = read_klarf(path, source.encoding)
    choices = {MAIN_VIEW: FIRST} | (source.klarf_choices or shared_views(klarf))
    table = list_defects(klarf, path, choices)
    source.klarf_views |= choices
    source.klarfs.append(path)
    source.notes += [f"{path}: {note}" for note in klarf.notes]
    source.wafers += ["/".join(filter(None, klarf.names(wafer))) for wafer in klarf.wafers]
    for label, code in table[["label", "code"]].drop_duplicates().itertuples(index=False):
        other = next((n for n, c in source.class_codes.items() if c == code and n != label), None)
        if label and other:
            source.notes.append(
                f"{path}: class {code} is {label!r} here and {other!r} in another file"
            )
        source.class_codes |= {label: int(code)} if label else {}
    origin = f"{path}, line " + table.pop("line").astype(str)
    table = table.drop(columns="code").rename(
        columns={name: METADATA + name for name in klarf.cells}
    )
    # As text, like a manifest's, so that one check serves both.
    places = table[["x", "y"]].round(6).astype(str).fillna("")
    return table.assign(
        origin=origin,
        file=str(path),
        klarf=str(path),
        klarf_row=table.index.astype(str),
        x=places.x,
        y=places.y,
    )
