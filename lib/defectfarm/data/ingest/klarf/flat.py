"""Versions 1.1 to 1.7: records of `Keyword value ... ;`, each of which holds until the next."""

import re

from defectfarm.data.ingest.klarf import headers
from defectfarm.data.ingest.klarf.flat_rows import SecondCount, read_rows
from defectfarm.data.ingest.klarf.records import Klarf, Wafer, checked_columns
from defectfarm.data.ingest.klarf.tokens import Tokens

_MICROMETRES = 1e3
_START = re.compile(r"fileversion 1[ .][1-7]( |$)")
_OF_AN_INSPECTION = {"lotid", "waferid", "slot", "stepid", "resulttimestamp"}
_OF_A_WAFER = _OF_AN_INSPECTION | headers.RECORDS
_TWO_FORMS = (
    "IMAGECOUNT is repeated either only in rows with images or only in rows without, and is read "
    "so: check that the other rows have not lost a cell"
)


def read_flat(tokens: Tokens) -> Klarf:
    if not _START.match(" ".join(map(tokens.word, range(3)))):
        raise tokens.error(0, "a file that starts with FileVersion must be of version 1.1 to 1.7")
    klarf, header, file = Klarf(tokens, _MICROMETRES), {}, ""
    columns: tuple[str, ...] = ()
    totals: tuple[str, ...] = ()
    second_count: SecondCount = {}
    is_new, first = True, 0
    for end in tokens.semicolons.tolist():
        keyword, values = tokens.word(first), range(first + 1, end)
        if not (keyword[0].isalpha() or keyword == ";") or "\N{NO-BREAK SPACE}" in keyword:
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
            columns, second_count = checked_columns(tokens, values.start, values[1:]), {}
        elif keyword == "defectlist":
            if is_new:
                klarf.wafers.append(Wafer(first, dict(header)))
            if values:
                klarf.wafers[-1].lists.append(
                    read_rows(tokens, values, columns, file, second_count)
                )
                if len(set(second_count.values())) > 1 and _TWO_FORMS not in klarf.notes:
                    klarf.notes.append(_TWO_FORMS)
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
