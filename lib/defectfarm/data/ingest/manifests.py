"""Manifests: one row a defect, in a CSV, xlsx or Parquet file or in a DataFrame."""

import csv
import io
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from defectfarm.data.ingest.cells import are_errors, are_json, look_alikes, plain, plain_cells
from defectfarm.data.ingest.text import MAX_BYTES, check_size, read_text
from defectfarm.data.ingest.totals import total_rows
from defectfarm.data.ingest.workbooks import DATE, read_sheets
from defectfarm.errors import LimitError, UserError, suggestion

TEXT_COLUMNS = ("image", "label", "wafer", "lot", "group", "split")
NUMBER_COLUMNS = ("x", "y", "pixel_x", "pixel_y", "page")
COLUMNS = TEXT_COLUMNS + NUMBER_COLUMNS
TRACE_COLUMNS = ("step", "tool")
"""They keep the file's own header, since a data set's version depends on it."""
PROBLEM = "\0problem"
"""The column that says what is wrong with a row. No header can have this name."""
_LINES_ABOVE_HEADER = 20
_ROWS_NAMED = 5
_LIKE_A_LABEL = re.compile(
    r"(defect|true|manual|final)?"
    r"(choices?|class(es|ification)?|categor(y|ies)|type|kind|labels?|tags?)(name|label|id|code)?"
    r"|defect(name|code)?|groundtruth|target|sentiment"
)

Lines = Iterator[tuple[int, list[str]]]
"""Rows of cells, each with its number in the file."""


def read_manifest(
    path: Path, columns: Mapping[str, str], encoding: str | None = None
) -> pd.DataFrame:
    """Every cell as text, empty where it is blank, and indexed by its row in the file.

    `columns` gives the file's own header for any of ours. The table's `attrs["notes"]` say what
    was left out or looks wrong.
    """
    check_size(path)
    headers, suffix = _Headers(path, columns), path.suffix.lower()
    if suffix in (".xls", ".ods", ".xlsb"):
        raise UserError(f"{path} cannot be read. Save it as xlsx or 'CSV UTF-8'.")
    if suffix == ".parquet":
        table = _read_parquet(headers)
    elif suffix in (".xlsx", ".xlsm"):
        table = _read_xlsx(headers)
    else:
        table = _read_csv(headers, read_text(path, encoding))
    return _tidied(table, path.parent)


def read_data_frame(rows: pd.DataFrame, name: str, columns: Mapping[str, str]) -> pd.DataFrame:
    """Like `read_manifest`, with the rows numbered from 0."""
    objects = rows.select_dtypes(object, exclude="str")
    rows = rows.astype(dict.fromkeys(objects.columns, "str")).rename(columns=str)
    try:
        table = _as_text(
            pa.Table.from_pandas(rows, preserve_index=False), _Headers(Path(name), columns)
        )
    except (pa.ArrowException, ValueError) as error:
        raise UserError(f"{name} does not have plain columns: {error}") from error
    return _tidied(table, Path())


def _tidied(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    table = table.apply(lambda column: column.str.strip())
    table = table[(table != "").any(axis=1)]
    if table.empty:
        table.attrs["notes"] = []
        return table
    totals = total_rows(table, folder)
    table = table.drop(index=list(totals))
    # The label is last, so that its problem hides no other.
    for name in sorted(table, key=lambda name: name == "label"):
        if name in COLUMNS or name.casefold() in TRACE_COLUMNS:
            _check_column(table, name)
    table.attrs["notes"] = [*_note_totals(totals), *_note_missing_label(table), *_note_names(table)]
    return table


def _check_column(table: pd.DataFrame, name: str) -> None:
    """A bad cell becomes its row's problem, and then a blank, so that it names nothing."""

    def refuse(rows: pd.Series, cause: str | pd.Series) -> None:
        problems = table.get(PROBLEM, pd.Series("", table.index, dtype=str))
        table[PROBLEM] = problems.mask(rows & (problems == ""), cause)
        if name != "image":
            table[name] = table[name].mask(rows, "")

    if name != "image":
        table[name] = plain_cells(table[name], name in NUMBER_COLUMNS)
    if (errors := are_errors(table[name])).any():
        refuse(errors, f"the {name} is " + table[name] + ", a spreadsheet's error value")
    if name == "label" and (exported := are_json(table.label)).any():
        refuse(
            exported,
            "the label is JSON, as in Label Studio's CSV export of boxes or of several choices: "
            "export the project as JSON, and give that file",
        )


def _note_totals(totals: dict[int, str]) -> Iterator[str]:
    if totals:
        named = [f"row {row} ({word!r})" for row, word in islice(totals.items(), _ROWS_NAMED)]
        more = f" and {len(totals) - len(named)} more" if len(totals) > len(named) else ""
        yield f"totals are not images, and are left out: {', '.join(named)}{more}"


def _note_names(table: pd.DataFrame) -> Iterator[str]:
    for name in table:
        is_a_name = name in ("label", "wafer", "lot", "group") or name.casefold() in TRACE_COLUMNS
        if is_a_name and (alike := look_alikes(table[name])):
            yield f"the {name} {alike[0]!r} is not taken to be {alike[1]!r}: spell one name one way"


def _note_missing_label(table: pd.DataFrame) -> Iterator[str]:
    likely = [name for name in table if _LIKE_A_LABEL.fullmatch(_squeezed(name))]
    if likely and "label" not in table:
        options = " or ".join(f"--column label={shlex.quote(name)}" for name in likely)
        yield f"no column is named 'label', so no row has a class: if that is wrong, add {options}"


def _as_text(stored: pa.Table, headers: "_Headers") -> pd.DataFrame:
    # Arrow writes a whole number as 7 even in a column of floats, so wafer 7 stays "7".
    columns = [column.cast(pa.string()).fill_null("") for column in stored.columns]
    return pa.table(columns, headers.names(stored.column_names)).to_pandas()


def _squeezed(header: str) -> str:
    """`Pixel X`, `pixel-x` and `PixelX` are all the same."""
    return re.sub(r"[\s_-]+", "", header if header.isascii() else plain(header)).casefold()


@dataclass(frozen=True)
class _Headers:
    path: Path
    mapped: Mapping[str, str]

    def __post_init__(self) -> None:
        known = COLUMNS + TRACE_COLUMNS
        for name in self.mapped:
            if name not in known and not name.startswith(("image.", "page.")):
                raise UserError(f"A manifest has no column {name!r}. {suggestion(name, known)}")

    def are_in(self, cells: list[str]) -> bool:
        return _squeezed(self.mapped.get("image", "image")) in map(_squeezed, cells)

    def missing(self) -> UserError:
        return UserError(
            f"{self.path} has no column named {self.mapped.get('image', 'image')!r} in its first "
            f"{_LINES_ABOVE_HEADER} rows. Name the column of image files as --column image=HEADER."
        )

    def names(self, cells: list[str]) -> list[str]:
        if not self.are_in(cells):
            raise self.missing()
        # A column that only shares its name with a mapped one is metadata.
        ours = {_squeezed(name): name + " (unmapped)" * (name in self.mapped) for name in COLUMNS}
        ours |= {name: f"{name} (unmapped)" for name in TRACE_COLUMNS if name in self.mapped}
        ours |= {_squeezed(header): name for name, header in self.mapped.items()}
        names = [
            ours.get(_squeezed(text), text.strip()) or f"column {place}"
            for place, text in enumerate(cells, 1)
        ]
        for name in self.mapped.keys() - set(names):
            header = self.mapped[name]
            raise UserError(
                f"{self.path} has no column {header!r} for {name}. {suggestion(header, cells)}"
            )
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise UserError(f"{self.path} has more than one column named {repeated[0]!r}.")
        return names


def _read_parquet(headers: _Headers) -> pd.DataFrame:
    try:
        file = pq.ParquetFile(headers.path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        cells = file.metadata.num_rows * file.metadata.num_columns
        if max(cells, sum(group.total_byte_size for group in groups)) > MAX_BYTES:
            raise LimitError(f"{headers.path} unpacks to over {MAX_BYTES // 2**20} MB.")
        table = _as_text(file.read(), headers)
    except pa.ArrowException as error:
        raise UserError(
            f"{headers.path} is not a Parquet file of plain columns: {error}"
        ) from error
    return table.set_axis(range(1, len(table) + 1))


def _read_xlsx(headers: _Headers) -> pd.DataFrame:
    sheets = read_sheets(headers.path)
    found = [
        name
        for name, rows in sheets.items()
        if any(map(headers.are_in, rows[:_LINES_ABOVE_HEADER]))
    ]
    if len(found) > 1:
        raise UserError(
            f"{headers.path} lists images on the sheets {found}. Keep one in each file."
        )
    if not found:
        raise headers.missing()
    width = max(map(len, rows := sheets[found[0]]))
    table = _table(headers, enumerate((row + [""] * (width - len(row)) for row in rows), 1))
    for name in table.columns.drop(PROBLEM):
        dates, table[name] = table[name].str.startswith(DATE), table[name].str.removeprefix(DATE)
        if name in COLUMNS:
            table.loc[dates, PROBLEM] = (
                f"the spreadsheet made a date of the {name}: format it as text"
            )
    return table


def _read_csv(headers: _Headers, text: str) -> pd.DataFrame:
    if not text.strip():
        raise UserError(f"{headers.path} is empty, and so has no column named 'image'.")
    for line in islice(io.StringIO(text[:100_000], newline=None), _LINES_ABOVE_HEADER):
        splits = {d: next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in ",;\t|"}
        if fitting := [d for d, cells in splits.items() if headers.are_in(cells)]:
            return _table(headers, _lines(headers.path, text, fitting[0]))
    raise headers.missing()


def _lines(path: Path, text: str, delimiter: str) -> Lines:
    file = io.StringIO(text, newline=None)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, row {reader.line_num}: {error}.") from error


def _table(headers: _Headers, lines: Lines) -> pd.DataFrame:
    header = next((cells for _, cells in lines if headers.are_in(cells)), [])
    names, body = headers.names(header), dict[int, tuple[str, ...]]()
    needed = max(place for place, text in enumerate(header, 1) if text.strip())
    for line, cells in lines:
        if not "".join(cells).strip() or cells == header:
            continue
        problem = ""
        if len(cells) == len(names):
            body[line] = (*cells, problem)
            continue
        if len(cells) < needed or "".join(cells[len(names) :]).strip():
            problem = (
                f"{len(cells)} cells under {len(names)} headers; "
                "a cell that holds the separator must be in quotes"
            )
        body[line] = (*cells[: len(names)], *[""] * (len(names) - len(cells)), problem)
    table = pd.DataFrame(list(body.values()), list(body), [*names, PROBLEM], dtype=str)
    unnamed = [name for name, text in zip(names, header, strict=True) if not text.strip()]
    return table.drop(columns=[name for name in unnamed if (table[name] == "").all()])


_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_THOUSANDS_OR_DECIMALS = r"[+-]?[1-9]\d{0,2},\d{3}"


def parse_numbers(text: pd.Series, column: str) -> tuple[pd.Series, pd.Series]:
    """The numbers, with NaN for a blank, and for each cell what is wrong with it, if anything."""
    plain = text.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    numbers = plain.where(plain.str.fullmatch(_NUMBER)).astype("float64[pyarrow]").astype(float)
    doubtful = text.str.fullmatch(_THOUSANDS_OR_DECIMALS)
    advice = "': write it without the comma, or with a decimal point"
    # One cell such as 0,5 shows that the column's commas are decimal, and its points are not.
    if (text.str.contains(",") & ~doubtful).any():
        as_commas = plain.str.replace(".", ",").str.fullmatch(_THOUSANDS_OR_DECIMALS)
        doubtful = text.str.contains(".", regex=False) & as_commas
        advice = "' among decimal commas: write it without the point"
    cell, is_finite = f"{column} is '" + text, np.isfinite(numbers)
    causes = (cell + advice).where(doubtful, "")
    causes = causes.mask((text != "") & ~is_finite, cell + "', which is not a number")
    return numbers.where(is_finite), causes
