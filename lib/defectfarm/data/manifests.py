"""Manifests: one row a defect, in a CSV or Parquet file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from defectfarm.errors import LimitError, UserError

TEXT_COLUMNS = ("image", "label", "wafer", "lot", "group", "split")
NUMBER_COLUMNS = ("x", "y", "pixel_x", "pixel_y")
COLUMNS = TEXT_COLUMNS + NUMBER_COLUMNS
MAX_BYTES = 2**30
_LINES_ABOVE_HEADER = 20


def read_manifest(path: Path) -> pd.DataFrame:
    """Every cell as text, empty where it is blank, and indexed by its row in the file."""
    if path.stat().st_size > MAX_BYTES:
        raise LimitError(f"{path} is larger than {MAX_BYTES // 2**20} MB. Import it in parts.")
    table = _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_csv(path)
    table = table.apply(lambda column: column.str.strip())
    return table[(table != "").any(axis=1)]


def _column_name(header: str) -> str:
    """`Pixel X`, `pixel-x` and `PixelX` all mean `pixel_x`. Other headers stay as they are."""
    squeezed = re.sub(r"[\s_-]+", "", header).lower()
    return next((name for name in COLUMNS if name.replace("_", "") == squeezed), header.strip())


def _named(path: Path, headers: list[str]) -> list[str]:
    names = [_column_name(text) or f"column {place}" for place, text in enumerate(headers, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{path} has more than one column named {repeated[0]!r}.")
    if "image" not in names:
        raise UserError(f"{path} has no column named 'image'.")
    return names


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        stored = pq.read_table(path)
        # Arrow writes a whole number as 7 even in a column of floats, so wafer 7 stays "7".
        columns = [column.cast(pa.string()).fill_null("") for column in stored.columns]
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a Parquet file of plain columns: {error}") from error
    table = pa.table(columns, _named(path, stored.column_names)).to_pandas()
    return table.set_axis(range(1, len(table) + 1))


def _read_csv(path: Path) -> pd.DataFrame:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as 'CSV UTF-8'."
        ) from error
    rows = _rows(path, text, _delimiter(path, text))
    names = _named(path, next(cells for _, cells in rows if _is_header(cells)))
    body = {}
    for line, cells in rows:
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(
                f"{path}, row {line}: {len(cells)} cells under {len(names)} headers. "
                "A cell that holds the separator must be in quotes."
            )
        body[line] = cells[: len(names)]
    return pd.DataFrame(list(body.values()), list(body), names, dtype=str)


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, row {reader.line_num}: {error}.") from error


def _is_header(cells: list[str]) -> bool:
    return any(_column_name(cell) == "image" for cell in cells)


def _delimiter(path: Path, text: str) -> str:
    """The one under which an early line has a cell named `image`."""
    for line in text[:100_000].splitlines()[:_LINES_ABOVE_HEADER]:
        for delimiter in ",;\t|":
            if _is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                return delimiter
    raise UserError(f"{path} has no column named 'image' in its first {_LINES_ABOVE_HEADER} lines.")
