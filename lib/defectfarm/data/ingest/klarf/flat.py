"""Versions 1.1 and 1.2: records of `Keyword value ... ;`, each of which holds until the next."""

import numpy as np

from defectfarm.data.ingest.klarf.records import (
    DefectList,
    ImageEntry,
    Klarf,
    Wafer,
    checked_columns,
)
from defectfarm.data.ingest.klarf.tokens import Tokens

_MICROMETRES = 1e3
_VERSIONS = ("1 1", "1 2")
_OF_AN_INSPECTION = {"lotid", "waferid", "slot", "stepid", "resulttimestamp"}
_OF_A_WAFER = _OF_AN_INSPECTION | {"diepitch", "dieorigin", "samplecenterlocation"}


def read_flat(tokens: Tokens) -> Klarf:
    version = f"{tokens.word(1)} {tokens.word(2)}"
    if tokens.word(0) != "fileversion" or version not in _VERSIONS:
        raise tokens.error(0, "the version is not 1.1, 1.2 or 1.8")
    klarf, header, file = Klarf(tokens, _MICROMETRES), {}, ""
    columns: tuple[str, ...] = ()
    totals: tuple[str, ...] = ()
    is_new, first = True, 0
    for end in tokens.semicolons.tolist():
        keyword, values = tokens.word(first), range(first + 1, end)
        if not (keyword[0].isalpha() or keyword == ";"):
            raise tokens.unexpected(first, "a record's name")
        if keyword in _OF_A_WAFER:
            header[keyword] = values
            is_new |= keyword in _OF_AN_INSPECTION
        elif keyword == "tifffilename":
            file = tokens.text(values.start, end) if values else ""
        elif keyword == "classlookup":
            if 2 * tokens.count(values.start) != len(values) - 1:
                raise tokens.error(first, "ClassLookup does not hold as many classes as it says")
            for code in values[1::2]:
                klarf.name_class(code, code + 1)
        elif keyword == "defectrecordspec":
            columns = checked_columns(tokens, values.start, values[1:])
        elif keyword == "defectlist":
            if is_new:
                klarf.wafers.append(Wafer(first, dict(header)))
            klarf.wafers[-1].lists += [_rows(tokens, values, columns, file)] if values else []
            is_new = False
        elif keyword == "summaryspec":
            totals = tuple(map(tokens.word, values[1:]))
        elif keyword == "summarylist" and "ndefect" in totals:
            klarf.wafers += [Wafer(first, dict(header))] * is_new
            is_new = False
            _check_total(klarf, values[totals.index("ndefect") :: len(totals)])
        if keyword != "defectlist":
            _check_holds_no_list(tokens, values)
        first = end + 1
    return klarf


def _check_holds_no_list(tokens: Tokens, values: range) -> None:
    """A lost semicolon would hide the record after it."""
    if values:
        text = tokens.content[tokens.starts[values.start] - 1 : tokens.ends[values[-1]] + 1].lower()
        for keyword in (b"defectlist", b"waferid", b"tifffilename", b"defectrecordspec"):
            if keyword in text and keyword.decode() in map(tokens.word, values):
                raise tokens.error(values.start - 1, "the record does not end in ';'")


def _check_total(klarf: Klarf, cells: range) -> None:
    wafer = klarf.wafers[-1]
    said = sum(int(raw) for raw in map(klarf.tokens.raw, cells) if raw.isdigit() and len(raw) < 18)
    if said != wafer.defects:
        name = klarf.names(wafer)[1]
        klarf.notes.append(f"wafer {name} lists {wafer.defects} defects, and its summary {said}")


def _rows(tokens: Tokens, values: range, columns: tuple[str, ...], file: str) -> DefectList:
    if not columns:
        raise tokens.error(values.start, "DefectList comes before any DefectRecordSpec")
    if (mark := tokens.marks[np.searchsorted(tokens.marks, values.start)]) < values.stop:
        raise tokens.unexpected(int(mark), "a defect's cell, with a decimal point")
    if "IMAGELIST" in columns:
        return _rows_with_images(tokens, values, columns, file)
    if len(values) % len(columns):
        raise _uneven(tokens, list(values[:: len(columns)]), len(columns))
    cells = np.arange(values.start, values.stop).reshape(-1, len(columns))
    pictures = {}
    if file and "IMAGECOUNT" in columns:
        counts = tokens.numbers(cells[:, columns.index("IMAGECOUNT")], "IMAGECOUNT", whole=True)
        # Without a list, only a file that belongs to one defect is known to be its own.
        pictures = {
            row: [
                ImageEntry(file, (1 + n) * (len(cells) == 1), "")
                for n in range(min(int(counts[row]), 99))
            ]
            for row in np.flatnonzero(counts > 0).tolist()
        }
    return DefectList(columns, cells, pictures)


def _rows_with_images(
    tokens: Tokens, values: range, columns: tuple[str, ...], file: str
) -> DefectList:
    """IMAGELIST is a count and then that many pairs, so rows differ in length."""
    place, starts, counts, pictures = columns.index("IMAGELIST"), [], [], {}
    start = values.start
    while start < values.stop:
        starts.append(start)
        if not tokens.raw(start + place).isdigit():
            raise _uneven(tokens, starts, len(columns))
        counts.append(count := tokens.count(start + place))
        if (end := start + len(columns) + 2 * count) > values.stop:
            raise _uneven(tokens, starts, len(columns))
        if count:
            numbers = range(start + place + 1, start + place + 2 * count, 2)
            pictures[len(starts) - 1] = [
                ImageEntry(file, tokens.integer(n), tokens.text(n + 1)) for n in numbers
            ]
        start = end
    offsets = np.arange(len(columns))
    cells = np.array(starts)[:, None] + offsets + np.outer(counts, 2 * (offsets > place))
    if "IMAGECOUNT" in columns:
        said = cells[:, columns.index("IMAGECOUNT")]
        for cell in said[tokens.numbers(said, "IMAGECOUNT") != counts][:1]:
            raise tokens.error(cell, "IMAGECOUNT differs from the count in IMAGELIST")
    return DefectList(columns[:place] + columns[place + 1 :], np.delete(cells, place, 1), pictures)


def _uneven(tokens: Tokens, starts: list[int], columns: int) -> Exception:
    """Blames the row before the first one that starts in the middle of a line."""
    later = np.array(starts[1:], int)
    astray = np.flatnonzero(tokens.lines(later) == tokens.lines(later - 1))
    blamed = starts[astray[0] if len(astray) else -1]
    return tokens.error(blamed, f"the defect's cells do not fit the {columns} columns")
