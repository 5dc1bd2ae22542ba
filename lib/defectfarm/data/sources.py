"""A source is a manifest, a KLARF file, a folder or one image. Each reads as the same table."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from defectfarm.data.folders import SPLIT_NAMES, by_folders, is_image, walk
from defectfarm.data.klarf import is_klarf, read_klarf
from defectfarm.data.klarf.listing import FIRST, list_defects
from defectfarm.data.manifests import COLUMNS, NUMBER_COLUMNS, PROBLEM, read_manifest
from defectfarm.data.numbers import parse_numbers
from defectfarm.data.preprocessing import Position
from defectfarm.errors import UserError

METADATA = "meta."
"""The prefix under which a source's other columns are kept."""

_ROWS_NAMED_ONE_BY_ONE = 20


@dataclass
class Source:
    named: list[Path]
    columns: Mapping[str, str]
    klarf_image: str
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    """`COLUMNS`, with `path` (the image file), `file` (the one that lists it), `origin` (for
    messages), `problem`, `inspection`, and for a defect of a KLARF file that file as `klarf` and
    its place there as `klarf_row`.
    Such a defect need not have an image."""
    notes: list[str] = field(default_factory=list)
    klarfs: list[Path] = field(default_factory=list)
    wafers: list[str] = field(default_factory=list)
    """Those of KLARF files, with or without defects."""
    class_codes: dict[str, int] = field(default_factory=dict)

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
        return [*self.named, *self.klarfs, *self.table.path.unique()]

    def problems(self) -> list[str]:
        """One for each bad row, but only one for a stack or frame that many rows lack."""
        bad = self.table[self.table.problem != ""]
        sharing = bad.groupby(["path", "problem"]).origin.transform("size")
        crowd = (sharing > _ROWS_NAMED_ONE_BY_ONE) & (bad.path != "")
        others = (" and " + (sharing - 1).astype(str) + " more rows").where(crowd, "")
        lines = bad.origin + others + ": " + bad.problem
        return list(lines[~(crowd & bad.duplicated(["path", "problem"]))])


def read_sources(
    paths: Sequence[Path | str],
    columns: Mapping[str, str] | None = None,
    image: str | int | None = None,
) -> Source:
    """`columns` gives a manifest's own header for any of ours. `image` picks among a KLARF
    defect's images, by its place in the list, from 1, or by its label.
    """
    named = [Path(path).expanduser() for path in paths]
    source = Source(named, columns or {}, FIRST if image is None else str(image))
    if not paths:
        raise UserError("Name a manifest, a KLARF file, a folder or an image.")
    try:
        tables = [_read(path, source) for path in source.named]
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
    _refuse_ambiguous_paths(source)
    for column in NUMBER_COLUMNS:
        table[column], causes = parse_numbers(table[column], column)
        source.refuse(causes != "", causes)
    for x, y in (("x", "y"), ("pixel_x", "pixel_y")):
        source.refuse(table[x].isna() != table[y].isna(), f"{x} and {y} must be given together")
    is_page = (table.page % 1 == 0) & table.page.between(1, 2**31)
    source.refuse(table.page.notna() & ~is_page, "the page is not a whole number from 1")
    table["page"] = table.page.where(is_page, 0).astype(int)
    split = table.split.str.lower().map({**SPLIT_NAMES, "": ""})
    source.refuse(split.isna(), "the split '" + table.split + "' is not train, validation or test")
    table["split"] = split.fillna("").astype(str)
    if without := len(table) - len(source.with_images()):
        source.notes.append(f"{without} defects have no image, and are passed over")
    return source


def refuse_problems(problems: list[str], consequence: str) -> None:
    if problems:
        raise UserError("\n  ".join([consequence, *problems]))


def positions(table: pd.DataFrame) -> list[Position | None]:
    """Each defect's place in its frame, in whole pixels."""
    places = np.floor(table[["pixel_x", "pixel_y"]].to_numpy(float))
    return [(int(x), int(y)) if x == x and y == y else None for x, y in places.tolist()]


def _read(path: Path, source: Source) -> pd.DataFrame:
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
        table, folder = read_manifest(path, source.columns), path.parent
        ours = {PROBLEM: "problem", **{name: name for name in COLUMNS}}
        table = table.rename(columns=lambda name: ours.get(name, METADATA + name))
        table["image"] = table.image.str.replace("\\", "/")
        for step in (name for name in table if name.casefold() == METADATA + "step"):
            table["inspection"] = table[step]
        table["origin"] = f"{path}, row " + table.index.astype(str)
    if table.empty:
        raise UserError(f"{path} holds no images.")
    inside = f"{folder}/" + table.image.str.replace(r"^(\./)+", "", regex=True)
    return table.assign(
        file=str(path),
        path=inside.mask(table.image.str.startswith("/"), table.image).pipe(
            _moved, table.image, folder
        ),
    )


def _moved(paths: pd.Series, names: pd.Series, folder: Path) -> pd.Series:
    """A Windows path such as C:/lots/7/a.png is looked for by its longest end under `folder`."""
    foreign = names[names.str.match("[A-Za-z]:/|//")]
    for row, name in foreign.items():
        parts = name.split("/")
        ends = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)))
        paths[row] = str(next(filter(os.path.isfile, [name, *ends]), name))
    return paths


def _refuse_ambiguous_paths(source: Source) -> None:
    """If paths from two folders lead to one file, nobody knows whose images that folder holds."""
    table = source.table
    shared = table.loc[table.path != "", ["image", "path"]].drop_duplicates()
    causes = {}
    for path, names in shared[shared.path.duplicated(keep=False)].groupby("path").image:
        written = {str(PurePosixPath(name)).casefold(): name for name in names}
        moved = [name for key, name in written.items() if not path.casefold().endswith(key)]
        for name in moved if len(moved) > 1 else ():
            causes[_folders(name, path)] = (
                f"{moved[0]} and {moved[1]} both lead to {path}, so it is not known which of "
                "those folders this is: keep each one's images in a folder of its own"
            )
    if causes:
        folders = map(_folders, table.image.tolist(), table.path.tolist())
        found = pd.Series([causes.get(pair, "") for pair in folders], table.index, dtype=str)
        source.refuse(found != "", found)


def _folders(name: str, path: str) -> tuple[str, str]:
    """The folder in which an image was listed, and the one in which it was found."""
    return name.rpartition("/")[0].casefold(), path.rpartition("/")[0]


def _read_klarf(path: Path, source: Source) -> pd.DataFrame:
    if any(path.samefile(other) for other in source.klarfs):
        return pd.DataFrame()
    klarf = read_klarf(path)
    table = list_defects(klarf, path, source.klarf_image)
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
