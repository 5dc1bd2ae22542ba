"""The sheets of an xlsx file, as the text that a spreadsheet shows."""

import re
import warnings
import zipfile
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any

from defectfarm.errors import LimitError, UserError

DATE = "\N{CALENDAR} "
"""Marks a cell that the spreadsheet holds as a date. It may once have been a name such as 3-1."""
MAX_UNPACKED_BYTES = 256 * 2**20
_MOST_ROWS = 2**20
_MOST_COLUMNS = 1000
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            if sum(file.file_size for file in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise LimitError(
                    f"{path} unpacks to over {MAX_UNPACKED_BYTES // 2**20} MB. Save it as CSV."
                )
            values = openpyxl.load_workbook(path, read_only=True, data_only=True)
            return {sheet.title: _cells(sheet, archive) for sheet in values.worksheets}
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise UserError(f"{path} is not an xlsx workbook: {error}") from error


def _cells(sheet: Any, archive: zipfile.ZipFile) -> list[list[str]]:
    from openpyxl.utils import column_index_from_string

    sheet.reset_dimensions()  # many programs write wrong ones
    rows = [[_text(cell) for cell in row[:_MOST_COLUMNS]] for row in islice(sheet.rows, _MOST_ROWS)]
    xml = archive.read(sheet._worksheet_path)
    if re.search(rb"</f>(<v ?/>|<v></v>)?</c>", xml) and b't="str"' not in xml:
        raise UserError(
            f"{archive.filename} has formulas without values. Open it and save it again."
        )
    # A cell that is merged downwards holds for each of its rows.
    for letters, top, bottom in _MERGED.findall(xml):
        place, merged = (
            column_index_from_string(letters.decode()) - 1,
            rows[int(top) - 1 : int(bottom)],
        )
        for row in merged[1:] if merged and place < len(merged[0]) else ():
            if any(row):
                row += [""] * (place + 1 - len(row))
                row[place] = merged[0][place]
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, date | time):
        return DATE + value.isoformat()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if not float(value).is_integer():
        return repr(value)
    # The number 7 in the format 000 is shown, and meant, as 007.
    digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 1
    return f"{int(value):0{digits}}"
