"""Finds the rows of a version 1.x defect list, which has nothing between one row and the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from defectfarm.data.ingest.klarf.records import DefectList, ImageEntry
from defectfarm.data.ingest.klarf.tokens import Tokens

SecondCount = dict[bool, bool]
"""Whether IMAGELIST repeats IMAGECOUNT, in rows with images (True) and in rows without (False).

Each holds for all such rows, since a row that lost a cell looks like one without a second count.
"""


class _Reading(NamedTuple):
    second_count: SecondCount
    starts: list[int]
    counts: list[int]
    fits: bool

    @property
    def is_usual(self) -> bool:
        return all(self.second_count.values())


def read_rows(
    tokens: Tokens, values: range, columns: tuple[str, ...], file: str, second_count: SecondCount
) -> DefectList:
    """`second_count` has what earlier lists showed, and receives what this one shows."""
    if not columns:
        raise tokens.error(values.start, "DefectList comes before any DefectRecordSpec")
    if (mark := tokens.marks[np.searchsorted(tokens.marks, values.start)]) < values.stop:
        raise tokens.unexpected(int(mark), "a defect's cell, with a decimal point")
    if "IMAGELIST" in columns:
        reading = _only_reading(tokens, values, columns, second_count)
        second_count |= reading.second_count
        return _with_images(tokens, reading, columns, file)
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


def _only_reading(
    tokens: Tokens, values: range, columns: tuple[str, ...], known: SecondCount
) -> _Reading:
    """A wrong reading can fit by chance, but then its rows start in the middle of lines."""
    if "IMAGECOUNT" not in columns[: columns.index("IMAGELIST")]:
        known = {True: True, False: True}
    readings = list(_readings(tokens, values, columns, _Reading(known, [], [], fits=False)))
    fitting = [reading for reading in readings if reading.fits]
    if len(fitting) > 1 or (fitting and not fitting[0].is_usual):
        first_line, last_line = tokens.lines(np.array([values[0], values[-1]]))
        by_lines = [r for r in fitting if _rows_on_own_lines(tokens, r.starts) == len(r.starts)]
        fitting = by_lines or [r for r in fitting if r.is_usual or first_line == last_line]
    if len(fitting) > 1:
        raise tokens.error(
            values.start,
            "the defects fit both with and without a second count after IMAGECOUNT, and differ. "
            "Put each defect on one line of its own",
        )
    if not fitting:
        best = max(readings, key=lambda r: _rows_on_own_lines(tokens, r.starts) + r.is_usual)
        raise _uneven(tokens, best.starts, len(columns))
    return fitting[0]


def _readings(
    tokens: Tokens, values: range, columns: tuple[str, ...], before: _Reading
) -> Iterator[_Reading]:
    """Each way to read `values` after the rows `before`, as far as it goes. There are up to 4."""
    place = columns.index("IMAGELIST")
    said = columns.index("IMAGECOUNT") if "IMAGECOUNT" in columns[:place] else place
    second_count, starts, counts = before.second_count, [*before.starts], [*before.counts]
    start = values.start
    while start < values.stop:
        if (count := _count(tokens.raw(start + said))) < 0:
            break
        if (is_repeated := second_count.get(count > 0)) is None:
            for is_repeated in (True, False):
                fork = _Reading(second_count | {count > 0: is_repeated}, starts, counts, False)
                yield from _readings(tokens, range(start, values.stop), columns, fork)
            return
        end = start + len(columns) - 1 + is_repeated + 2 * count
        if end > values.stop or (is_repeated and _count(tokens.raw(start + place)) != count):
            break
        starts.append(start)
        counts.append(count)
        start = end
    fits = start == values.stop
    yield _Reading(second_count, starts if fits else [*starts, start], counts, fits)


def _count(cell: bytes) -> int:
    """Below 0 if it is none. Some tools write every cell with a decimal point."""
    if cell.isdigit() and len(cell) < 18:
        return int(cell)
    whole, point, decimals = cell.partition(b".")
    return _count(whole) if point and decimals.lstrip(b"0")[:4] in (b"", b"e+00", b"E+00") else -1


def _with_images(
    tokens: Tokens, reading: _Reading, columns: tuple[str, ...], file: str
) -> DefectList:
    """Each image is a pair of its number and its type, so rows differ in length."""
    place, counts = columns.index("IMAGELIST"), np.array(reading.counts)
    is_repeated = np.where(counts > 0, *(reading.second_count.get(k, 1) for k in (True, False)))
    pictures = {}
    for row in np.flatnonzero(counts).tolist():
        first = reading.starts[row] + place + reading.second_count[True]
        pictures[row] = [
            ImageEntry(file, tokens.integer(n), tokens.text(n + 1))
            for n in range(first, first + 2 * reading.counts[row], 2)
        ]
    offsets = np.arange(len(columns) - 1)
    cells = np.array(reading.starts)[:, None] + offsets
    cells[:, place:] += (is_repeated + 2 * counts)[:, None]
    columns = columns[:place] + columns[place + 1 :]
    if "IMAGECOUNT" in columns[place:]:
        said = cells[:, columns.index("IMAGECOUNT")]
        for cell in said[tokens.numbers(said, "IMAGECOUNT") != counts][:1]:
            raise tokens.error(cell, "IMAGECOUNT differs from the count in IMAGELIST")
    return DefectList(columns, cells, pictures)


def _rows_on_own_lines(tokens: Tokens, starts: list[int]) -> int:
    """Counted up to the first row that starts in the middle of a line."""
    later = np.array(starts[1:], int)
    astray = np.flatnonzero(tokens.lines(later) == tokens.lines(later - 1))
    return int(astray[0]) + 1 if len(astray) else len(starts)


def _uneven(tokens: Tokens, starts: list[int], columns: int) -> Exception:
    blamed = starts[_rows_on_own_lines(tokens, starts) - 1]
    return tokens.error(blamed, f"the defect's cells do not fit the {columns} columns")
