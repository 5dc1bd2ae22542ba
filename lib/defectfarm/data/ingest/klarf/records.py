"""What a KLARF file holds, whatever its version. Cells stay tokens until they are asked for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from defectfarm.data.ingest.klarf import headers
from defectfarm.data.ingest.klarf.tokens import Indices, Tokens

CLASS = "CLASSNUMBER"
MAX_COLUMNS = 1000
_NOT_A_CLASS = {"unclassified", "not classified"}


class ImageEntry(NamedTuple):
    file: str
    number: int
    """From 1. It is 0 where the file does not say which image is the defect's."""
    kind: str
    """The type code, or in version 1.8 the label."""


@dataclass
class DefectList:
    """One defect list."""

    columns: tuple[str, ...]
    cells: Indices
    """Defects × columns."""
    pictures: dict[int, list[ImageEntry]]
    """Of the defects that have any."""


@dataclass
class Wafer:
    first_token: int
    header: dict[str, range]
    """The tokens of each record's values, by its keyword in lower case."""
    lists: list[DefectList] = field(default_factory=list)

    @property
    def defects(self) -> int:
        return sum(len(rows.cells) for rows in self.lists)


@dataclass
class Klarf:
    tokens: Tokens
    per_millimetre: float
    wafers: list[Wafer] = field(default_factory=list)
    lookup: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def name_class(self, code_token: int, name_token: int) -> None:
        code, name = self.tokens.integer(code_token), self.tokens.text(name_token)
        if self.lookup.setdefault(code, name) != name:
            cause = f"class {code} is both {self.lookup[code]!r} and {name!r}"
            raise self.tokens.error(code_token, cause)

    @cached_property
    def labels(self) -> dict[int, str]:
        """By code. Two codes with one name stay two classes."""
        uses = Counter(name.casefold() for name in self.lookup.values())
        return {
            code: "" if name.lower() in _NOT_A_CLASS
            else name if uses[name.casefold()] == 1 else f"{name} ({code})"
            for code, name in self.lookup.items() if name
        } | {0: ""}  # fmt: skip

    def _label(self, code: int) -> str:
        if label := self.labels.get(code, str(code)):
            self.tokens.used(self.lookup.get(code, ""))
        return label

    def names(self, wafer: Wafer) -> tuple[str, str]:
        """Its lot and its id. Without an id, its slot or its place in the file stands in."""
        lot, name, slot = (self._text(wafer, key) for key in ("lotid", "waferid", "slot"))
        used = self.tokens.used
        if name or slot:
            return used(lot), used(name) or f"slot {used(slot)}"
        return used(lot), f"line {self.tokens.lines(np.array([wafer.first_token]))[0]}"

    def wafer_facts(self) -> list[headers.WaferFacts]:
        """One for each of `wafers`. A record that makes no sense stops nothing, and gives None."""
        return self._facts

    @cached_property
    def _facts(self) -> list[headers.WaferFacts]:
        text = cache(self.tokens.text)  # wafers share most of their records
        return [
            headers.wafer_facts(
                *self.names(wafer),
                {key: [*map(text, wafer.header.get(key, ()))] for key in headers.RECORDS},
                self.per_millimetre,
            )
            for wafer in self.wafers
        ]

    def inspection(self, wafer: Wafer) -> str:
        """Its step and its time, which tell two inspections of one wafer apart."""
        values = (*wafer.header.get("stepid", ()), *wafer.header.get("resulttimestamp", ()))
        words = (self.tokens.raw(n).decode(self.tokens.encoding, "replace") for n in values)
        return " ".join(word.strip('"') for word in words)

    def _text(self, wafer: Wafer, key: str) -> str:
        values = wafer.header.get(key)
        return self.tokens.text(values.start, values.stop) if values else ""

    def pair(self, wafer: Wafer, key: str) -> np.ndarray:
        """NaN if the file lacks the record."""
        if (values := wafer.header.get(key.lower())) is None:
            return np.full(2, np.nan)
        if len(values) != 2:
            raise self.tokens.error(values.start, f"{key} needs two numbers")
        return self.tokens.numbers(np.array(values), key)

    @cached_property
    def cells(self) -> dict[str, Indices]:
        """Each column's tokens over all defects, and -1 where a list lacks the column."""
        lists = [rows for wafer in self.wafers for rows in wafer.lists]
        total, start = sum(len(rows.cells) for rows in lists), 0
        found: dict[str, Indices] = {}
        for rows in lists:
            for name, column in zip(rows.columns, rows.cells.T, strict=True):
                if name not in found:
                    found[name] = np.full(total, -1)
                found[name][start : start + len(column)] = column
            if len(found) > MAX_COLUMNS:
                raise self.tokens.error(0, f"there are more than {MAX_COLUMNS} defect columns")
            start += len(rows.cells)
        return found

    def pictures(self) -> dict[int, list[ImageEntry]]:
        found, start = dict[int, list[ImageEntry]](), 0
        for rows in (rows for wafer in self.wafers for rows in wafer.lists):
            found |= {start + row: pictures for row, pictures in rows.pictures.items()}
            start += len(rows.cells)
        return found

    def defects(self) -> pd.DataFrame:
        """Every column, and `lot`, `wafer`, `inspection`, `x` and `y` in mm, `label`, `line`."""
        owner = np.repeat(np.arange(len(self.wafers)), [wafer.defects for wafer in self.wafers])
        names = np.array([self.names(wafer) for wafer in self.wafers], str).reshape(-1, 2)
        pitch, centre = (
            np.reshape([self.pair(wafer, key) for wafer in self.wafers], (-1, 2))[owner]
            for key in ("DiePitch", "SampleCenterLocation")
        )

        def numbers(column: str, whole: bool = False) -> np.ndarray:
            values, cells = np.full(len(owner), np.nan), self.cells.get(column, owner[:0])
            values[np.flatnonzero(cells >= 0)] = self.tokens.numbers(
                cells[cells >= 0], column, whole
            )
            return values

        numbers("DEFECTID", whole=True)  # shifted cells show here first
        places = np.column_stack([numbers(f"{axis}INDEX", whole=True) for axis in "XY"]) * pitch
        places += np.column_stack([numbers(f"{axis}REL") for axis in "XY"]) - centre
        places[np.isnan(places).any(1)] = np.nan
        codes, which = np.unique(np.nan_to_num(numbers(CLASS)), return_inverse=True)
        if (codes != codes.round()).any():
            numbers(CLASS, whole=True)
        labels = [*map(self._label, codes.astype(int).tolist())]
        first_cells = np.concatenate(
            [owner[:0], *(r.cells[:, 0] for w in self.wafers for r in w.lists)]
        )
        columns = {
            name: self.tokens.texts(cells.clip(0)).take(
                pa.array(np.arange(len(cells)), mask=cells < 0)
            )
            if (cells < 0).any()
            else self.tokens.texts(cells)
            for name, cells in self.cells.items()
        }
        ours = {
            "lot": pa.array(names[:, 0].tolist(), pa.string()).take(owner),
            "wafer": pa.array(names[:, 1].tolist(), pa.string()).take(owner),
            "inspection": pa.array([*map(self.inspection, self.wafers)], pa.string()).take(owner),
            "x": places[:, 0] / self.per_millimetre,
            "y": places[:, 1] / self.per_millimetre,
            "label": pa.array(labels, pa.string()).take(which),
            "code": codes.astype(int)[which],
            "line": self.tokens.lines(first_cells),
        }
        return pa.table(ours | columns).to_pandas()

    def with_classes(self, codes: Mapping[int, int]) -> bytes:
        """The file's bytes, but for the class numbers of these defects, counted from 0."""
        tokens, parts, copied = self.tokens, [], 0
        for row in sorted(codes):
            if CLASS not in self.cells or (cell := self.cells[CLASS][row]) < 0:
                raise tokens.error(0, f"there is no {CLASS} column to write the classes to")
            if tokens.raw(cell) == b"NA" or float(tokens.text(cell)) != codes[row]:
                parts += [tokens.content[copied : tokens.starts[cell]], b"%d" % codes[row]]
                copied = tokens.ends[cell]
        return b"".join([*parts, tokens.content[copied:]])


def checked_columns(tokens: Tokens, count_token: int, names: range) -> tuple[str, ...]:
    columns = tuple(tokens.word(index).upper() for index in names[: MAX_COLUMNS + 1])
    if not 0 < tokens.integer(count_token) == len(names) == len(set(columns)) <= MAX_COLUMNS:
        cause = (
            f"{tokens.integer(count_token)} columns are announced, and {len(set(columns))} named"
        )
        raise tokens.error(count_token, cause)
    return columns
