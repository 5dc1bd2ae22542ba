"""Reads a request's body and splits its form, refusing a large one before the memory is spent."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from defectfarm.errors import LimitError, UserError

MAX_BODY_BYTES = 32 * 2**20
"""Also after decompression."""
_TOO_LARGE = f"The request is larger than {MAX_BODY_BYTES // 2**20} MB."
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def read_body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > MAX_BODY_BYTES:
        raise LimitError(_TOO_LARGE)
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise LimitError(_TOO_LARGE)
        chunks.append(chunk)
    return _decompressed(b"".join(chunks), request.headers.get("content-encoding", "identity"))


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise UserError(f"The content encoding {encoding!r} is not gzip or deflate.")
    try:
        plain = (stream := zlib.decompressobj(_GZIP_OR_ZLIB)).decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise UserError(f"The body is not valid {encoding}: {error}") from error
    if len(plain) > MAX_BODY_BYTES:
        raise LimitError(_TOO_LARGE)
    if not stream.eof:
        raise UserError(f"The {encoding} body is cut short.")
    return plain


@dataclass
class Part:
    name: str = ""
    filename: str | None = None
    content: bytes = b""


def read_form(content_type: str, body: bytes, check_count: Callable[[int], None]) -> list[Part]:
    """`check_count` is told how many parts there are so far, and may refuse more."""
    parts: list[Part] = []
    ended: list[bool] = []

    def begin() -> None:
        parts.append(Part())
        check_count(len(parts))

    def header(data: bytes, start: int, end: int) -> None:
        kind, options = parse_options_header(data[start:end])
        if kind.lower() == b"form-data":
            text = {key: value.decode(errors="replace") for key, value in options.items()}
            parts[-1].name, parts[-1].filename = text.get(b"name", ""), text.get(b"filename")

    def content(data: bytes, start: int, end: int) -> None:
        parts[-1].content += data[start:end]

    try:
        MultipartParser(
            parse_options_header(content_type)[1][b"boundary"],
            {
                "on_part_begin": begin,
                "on_header_value": header,
                "on_part_data": content,
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
    except (FormParserError, KeyError, ValueError) as error:
        raise UserError(f"The form cannot be read: {error!r}") from error
    if not ended:
        raise UserError("The form is cut short.")
    return parts
