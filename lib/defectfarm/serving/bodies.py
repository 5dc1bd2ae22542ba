"""Reads a request's body, and refuses a large one before the memory is spent."""

import zlib

from fastapi import Request

from defectfarm.errors import LimitError, UserError
from defectfarm.serving.settings import MAX_BODY_BYTES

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
