"""Version 1.8: records that hold fields, lists and other records."""

from collections.abc import Iterator

import numpy as np

from defectfarm.data.ingest.klarf.records import (
    CLASS,
    DefectList,
    ImageEntry,
    Klarf,
    Wafer,
    checked_columns,
)
from defectfarm.data.ingest.klarf.tokens import Tokens
from defectfarm.errors import LimitError

MAX_DEPTH = 16
_NANOMETRES = 1e6
_NAMED_BY = {"lotrecord": "lotid", "waferrecord": "waferid"}


def read_nested(tokens: Tokens) -> Klarf:
    if tokens.word(1) != "filerecord" or tokens.text(2) != "1.8":
        raise tokens.error(0, "a file that starts with Record must be of version 1.8")
    reader = _Reader(Klarf(tokens, _NANOMETRES))
    if reader.record(0, None, 1) != len(tokens) - 2:
        raise tokens.error(len(tokens), "'EndOfFile;' does not follow the file's record")
    return reader.klarf


class _Reader:
    """Each method starts at a construct's first token and returns the one after its last."""

    def __init__(self, klarf: Klarf) -> None:
        self.klarf, self.tokens = klarf, klarf.tokens

    def record(self, at: int, wafer: Wafer | None, depth: int) -> int:
        tokens, kind = self.tokens, self.tokens.word(at + 1)
        if depth > MAX_DEPTH:
            raise LimitError(str(tokens.error(at, f"records nest deeper than {MAX_DEPTH}")))
        is_named, inside = tokens.raw(at + 2) != b"{", len(self.klarf.wafers)
        fields = {_NAMED_BY[kind]: range(at + 2, at + 2 + is_named)} if kind in _NAMED_BY else {}
        if kind == "waferrecord":
            self.klarf.wafers.append(wafer := Wafer(at, {}))
        at = self._past(at + 2 + is_named, "{")
        while (keyword := tokens.word(at)) != "}":
            if keyword == "record":
                at = self.record(at, wafer, depth + 1)
            elif keyword == "field":
                end = self._closing_brace(start := self._past(at + 3, "{"))
                name = tokens.word(at + 1).replace("slotnumber", "slot")
                fields.setdefault(name, range(start, end, 2))
                at = end + 1
            elif keyword == "list":
                at = self._list(at, wafer)
            else:
                raise tokens.unexpected(at, "Record, Field, List or '}'")
        if kind == "waferrecord" and wafer and not wafer.lists:
            self.klarf.notes.append(
                f"the wafer {tokens.text(wafer.first_token + 2)} has no DefectList"
            )
        if kind == "testrecord" and wafer and "areapertest" in fields:
            wafer.header["areapertest"] = fields["areapertest"]
        for held in self.klarf.wafers[inside:]:  # a lot's fields may come after its wafers
            held.header = fields | held.header
        return at + 1

    def _list(self, at: int, wafer: Wafer | None) -> int:
        tokens, name = self.tokens, self.tokens.word(at + 1)
        count = self._past(self._past(at + 2, "{"), "columns")
        end = self._closing_brace(start := self._past(count + 1, "{"))
        data = self._past(end + 1, "data")
        last = self._closing_brace(self._past(data + 1, "{"))
        if name in ("defectlist", "classlookuplist"):
            columns = checked_columns(tokens, count, range(start + 1, end, 3))
            holds_images = [tokens.word(n - 1) == "imagelist" for n in range(start + 1, end, 3)]
            rows = self._rows(range(data + 2, last), columns, holds_images)
            if len(rows.cells) != tokens.integer(data):
                raise tokens.error(
                    data, f"the list holds {len(rows.cells)} rows, not {tokens.integer(data)}"
                )
            if name == "classlookuplist":
                self._name_classes(rows, at)
            elif wafer is None:
                raise tokens.error(at, "the defect list is not inside a WaferRecord")
            else:
                wafer.lists.append(rows)
        return self._past(last + 1, "}")

    def _rows(
        self, values: range, columns: tuple[str, ...], holds_images: list[bool]
    ) -> DefectList:
        tokens, start = self.tokens, values.start
        low, high = np.searchsorted(tokens.semicolons, [values.start, values.stop])
        places = np.flatnonzero(holds_images).tolist()
        starts, widths, pictures = [], [], dict[int, list[ImageEntry]]()
        for row, end in enumerate(tokens.semicolons[low:high].tolist()):
            extra, found = [0] * len(places), list[ImageEntry]()
            for number, place in enumerate(places):
                if tokens.raw(cell := start + place + sum(extra)) != b"N":
                    found += self._pictures(cell)
                    extra[number] = self._closing_brace(cell + 3) - cell
            if end - start != len(columns) + sum(extra):
                raise tokens.error(start, f"the row's cells do not fit the {len(columns)} columns")
            starts.append(start)
            widths.append(extra)
            pictures |= {row: found} if found else {}
            start = end + 1
        if start != values.stop:
            raise tokens.error(start, "the row does not end in ';'")
        plain = np.flatnonzero(np.logical_not(holds_images))
        if not len(plain):
            raise tokens.error(values.start, "the list has no column but images")
        shifts = np.reshape(widths, (len(starts), len(places))) @ (np.c_[places] < plain)
        cells = (np.c_[starts] + plain + shifts).astype(np.int64)
        return DefectList(tuple(columns[place] for place in plain), cells, pictures)

    def _pictures(self, at: int) -> Iterator[ImageEntry]:
        """`Images k { "file" "format" number "label", ... }`"""
        tokens = self.tokens
        if tokens.word(at) not in ("image", "images"):
            raise tokens.unexpected(at, "N or Images")
        end = self._closing_brace(start := self._past(at + 2, "{"))
        if end - start != max(5 * tokens.count(at + 1) - 1, 0):
            raise tokens.error(at, "the image list does not hold as many images as it says")
        for file in range(start, end, 5):
            yield ImageEntry(tokens.text(file), tokens.integer(file + 2), tokens.text(file + 3))

    def _name_classes(self, rows: DefectList, at: int) -> None:
        if not {CLASS, "CLASSNAME"} <= set(rows.columns):
            raise self.tokens.error(at, f"the class lookup lacks {CLASS} or CLASSNAME")
        for code, name in rows.cells[:, [rows.columns.index(c) for c in (CLASS, "CLASSNAME")]]:
            self.klarf.name_class(code, name)

    def _past(self, at: int, word: str) -> int:
        if self.tokens.word(at) != word:
            raise self.tokens.unexpected(at, repr(word))
        return at + 1

    def _closing_brace(self, inside: int) -> int:
        depth, braces = 1, self.tokens.braces
        for brace in braces[braces.searchsorted(inside) :]:
            if not (depth := depth + (1 if self.tokens.raw(brace) == b"{" else -1)):
                return int(brace)
            if depth > MAX_DEPTH:
                raise LimitError(
                    str(self.tokens.error(brace, f"braces nest deeper than {MAX_DEPTH}"))
                )
        raise self.tokens.error(inside, "the file is cut short: a '{' is not closed")
