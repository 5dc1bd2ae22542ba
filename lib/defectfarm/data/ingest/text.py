"""The one place where a source's file becomes text."""

import json
from pathlib import Path

from defectfarm.errors import LimitError, UserError

MAX_BYTES = 256 * 2**20


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise LimitError(f"{path} is larger than {MAX_BYTES // 2**20} MB. Import it in parts.")


def read_bytes(path: Path) -> bytes:
    check_size(path)
    return path.read_bytes()


def read_text(path: Path, encoding: str | None = None) -> str:
    """Unset, the encoding is UTF-8 or what a byte-order mark says."""
    content = read_bytes(path)
    try:
        return content.decode(encoding or json.detect_encoding(content)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        row = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, row {row}: the text is not {encoding or 'UTF-8'}. Save it as UTF-8, or name "
            "its encoding, as in --encoding cp1252."
        ) from error
    except (LookupError, ValueError) as error:
        raise UserError(f"--encoding {encoding!r} cannot read {path}: {error}.") from error
