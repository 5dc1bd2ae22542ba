"""KLARF 1.1 to 1.8: the files in which inspection tools list their defects."""

import re
from pathlib import Path

from defectfarm.data.ingest.klarf.flat import read_flat
from defectfarm.data.ingest.klarf.nested import read_nested
from defectfarm.data.ingest.klarf.records import Klarf
from defectfarm.data.ingest.klarf.tokens import Tokens
from defectfarm.data.ingest.text import read_bytes
from defectfarm.errors import UserError

_START = re.compile(
    rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(FileVersion|Record\s+FileRecord)\s", re.IGNORECASE
)
_MARKS = 'Word "1.5" {;,}\n'


def is_klarf(path: Path) -> bool:
    """By content, since tools name them anything: .klarf, .krf, .000."""
    with path.open("rb") as file:
        # One that was saved as UTF-16 counts, so that it is refused for the right cause.
        return bool(_START.match(file.read(1024).replace(b"\0", b"")))


def read_klarf(path: Path, encoding: str | None = None) -> Klarf:
    return parse(read_bytes(path), str(path), encoding)


def parse(content: bytes, name: str, encoding: str | None = None) -> Klarf:
    if b"\0" in content[:4]:
        raise UserError(f"{name} has been saved as UTF-16. Save a KLARF file as UTF-8.")
    try:
        if encoding and _MARKS.encode().decode(encoding, "replace") != _MARKS:
            raise ValueError("a KLARF file's keywords are ASCII")
    except (LookupError, ValueError) as error:
        raise UserError(f"--encoding {encoding!r} cannot read {name}: {error}.") from error
    tokens = Tokens(content, name, encoding)
    klarf = (read_nested if tokens.word(0) == "record" else read_flat)(tokens)
    if [tokens.word(len(tokens) - back) for back in (2, 1)] != ["endoffile", ";"]:
        raise tokens.error(len(tokens), "the file is cut short: it does not end in 'EndOfFile;'")
    return klarf
