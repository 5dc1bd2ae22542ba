"""A source is a manifest, a folder of images or one image. Each reads as the same table."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from defectfarm.data import images
from defectfarm.data.manifests import COLUMNS, NUMBER_COLUMNS, read_manifest
from defectfarm.data.preprocessing import Position
from defectfarm.errors import LimitError, UserError

METADATA = "meta."
"""The prefix under which a manifest's other columns are kept."""

_PROBLEMS_SHOWN = 20
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass
class Source:
    table: pd.DataFrame
    """The manifest's columns, with `path` (the image file) and `origin` (for messages)."""
    problems: list[str]

    def refuse(self, rows: pd.Series, cause: str | pd.Series) -> None:
        """Notes a problem for each row that the mask `rows` picks."""
        self.problems += (self.table.origin + ": " + cause)[rows].tolist()


def read_sources(paths: Sequence[Path | str]) -> Source:
    table = pd.concat([_read(Path(path).expanduser()) for path in paths], ignore_index=True)
    source = Source(table.fillna(""), [])
    source.refuse(source.table.image == "", "the image is blank")
    for column in NUMBER_COLUMNS:
        _parse_numbers(source, column)
    table = source.table
    for x, y in (("x", "y"), ("pixel_x", "pixel_y")):
        source.refuse(table[x].isna() != table[y].isna(), f"{x} and {y} must be given together")
    split = table.split.str.lower().map({**_SPLIT_NAMES, "": ""})
    source.refuse(split.isna(), "the split '" + table.split + "' is not train, validation or test")
    table["split"] = split.fillna("")
    return source


def refuse_problems(problems: list[str], consequence: str) -> None:
    if problems:
        lines = problems[:_PROBLEMS_SHOWN]
        if hidden := len(problems) - len(lines):
            lines.append(f"and {hidden} more, which `defectfarm inspect` lists")
        raise UserError("\n  ".join([consequence, *lines]))


def positions(table: pd.DataFrame) -> list[Position | None]:
    """Each defect's place in its frame, in whole pixels."""
    places = np.floor(table[["pixel_x", "pixel_y"]].to_numpy(float))
    return [None if np.isnan(x + y) else (int(x), int(y)) for x, y in places.tolist()]


def read_image_file(path: str) -> bytes:
    try:
        if Path(path).stat().st_size > images.MAX_BYTES:
            raise LimitError(f"the image is larger than {images.MAX_BYTES // 2**20} MB")
        if not Path(path).is_file():
            raise UserError(f"{path} is not a file")
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def _read(path: Path) -> pd.DataFrame:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        table, folder = _list_folder(path), path
        origin = f"{path}/" + table.image
    elif path.suffix.lower() in images.SUFFIXES:
        table, folder = pd.DataFrame({"image": [path.name]}), path.parent
        origin = str(path)
    else:
        table, folder = read_manifest(path), path.parent
        table["image"] = table.image.str.replace("\\", "/")
        origin = f"{path}, row " + table.index.astype(str)
    if table.empty:
        raise UserError(f"{path} holds no images.")
    table = table.rename(columns=lambda name: name if name in COLUMNS else METADATA + name)
    absent = {column: "" for column in COLUMNS if column not in table}
    return table.assign(**absent, origin=origin, path=[str(folder / name) for name in table.image])


def _list_folder(root: Path) -> pd.DataFrame:
    """Reads `[split/][class/]image`. Folders inside a class folder belong to that class."""
    rows = []
    for parent, folders, files in os.walk(root, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        rows += [
            (Path(parent) / name).relative_to(root).parts
            for name in sorted(files)
            if not name.startswith(".") and Path(name).suffix.lower() in images.SUFFIXES
        ]
    has_splits = all(len(parts) > 1 and parts[0].lower() in _SPLIT_NAMES for parts in rows)
    return pd.DataFrame(
        {
            "image": ["/".join(parts) for parts in rows],
            "split": [parts[0] if has_splits else "" for parts in rows],
            "label": [parts[has_splits] if len(parts) > 1 + has_splits else "" for parts in rows],
        },
        dtype=str,
    )


def _parse_numbers(source: Source, column: str) -> None:
    text = source.table[column]
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    cell = f"{column} is '" + text
    source.refuse((text != "") & ~np.isfinite(numbers), cell + "', which is not a number")
    doubtful = text.str.fullmatch(_THOUSANDS_OR_DECIMALS)
    # One cell such as 0,5 shows that the column's commas are decimal.
    if not (text.str.contains(",") & ~doubtful).any():
        source.refuse(doubtful, cell + "': write it without the comma, or with a decimal point")
    source.table[column] = numbers.where(np.isfinite(numbers))
