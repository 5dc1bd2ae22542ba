"""KLARF 1.1, 1.2 and 1.8: the files in which inspection tools list their defects."""

import re
from pathlib import Path

from defectfarm.data.ingest.klarf.flat import read_flat
from defectfarm.data.ingest.klarf.nested import read_nested
from defectfarm.data.ingest.klarf.records import Klarf
from defectfarm.data.ingest.klarf.tokens import Tokens
from defectfarm.errors import LimitError

MAX_BYTES = 256 * 2**20
_START = re.compile(rb"(\xef\xbb\xbf)?\s*(FileVersion|Record\s+FileRecord)\s", re.IGNORECASE)


def is_klarf(path: Path) -> bool:
    """By content, since tools name them anything: .klarf, .krf, .000."""
    with path.open("rb") as file:
        return bool(_START.match(file.read(1024)))


def read_klarf(path: Path, encoding: str | None = None) -> Klarf:
    if path.stat().st_size > MAX_BYTES:
        raise LimitError(f"{path} is larger than {MAX_BYTES // 2**20} MB.")
    return parse(path.read_bytes(), str(path))


def parse(content: bytes, name: str) -> Klarf:
    tokens = Tokens(content, name)
    klarf = (read_nested if tokens.word(0) == "record" else read_flat)(tokens)
    if [tokens.word(len(tokens) - back) for back in (2, 1)] != ["endoffile", ";"]:
        raise tokens.error(len(tokens), "the file is cut short: it does not end in 'EndOfFile;'")
    return klarf
