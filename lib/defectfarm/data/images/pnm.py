"""PBM, PGM and PPM files. Pillow reads deep ones pixel by pixel, and cuts colour to 8 bits."""

import re
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectfarm.data.images.arrays import Frame, from_array, too_large, widened
from defectfarm.data.images.failures import damaged
from defectfarm.errors import UserError

STARTS = tuple(f"P{kind}{gap}".encode() for kind in range(1, 7) for gap in " \t\r\n#")
_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|%b)++(\d{1,9}+)" % _COMMENT
_HEADER = re.compile(rb"P(?:([14])|[2356])%b%b(?(1)|%b)(?:%b)?\s" % (*[_NUMBER] * 3, _COMMENT))
_HEADER_BYTES = 2**16


class _Header(NamedTuple):
    kind: int
    width: int
    height: int
    white: int
    text: bytes


def size_of(file: BinaryIO) -> tuple[int, int]:
    header = _header(file.read(_HEADER_BYTES))
    return header.width, header.height


def decode(content: bytes, most_pixels: int) -> Frame:
    """Deep samples keep their values, as those of a 12-bit TIFF do."""
    header = _header(content)
    if header.width * header.height > most_pixels:
        raise too_large(most_pixels)
    shape = (header.height, header.width, 3 if header.kind in (3, 6) else 1)
    read = _text if header.kind <= 3 else _binary
    samples = read(content[len(header.text) :], header, shape[0] * shape[1] * shape[2])
    if samples.min(initial=0) < 0 or samples.max(initial=0) > header.white:
        raise damaged(f"it has values outside the 0 to {header.white} of its header")
    pixels = samples.reshape(shape).astype(np.uint16 if header.white > 255 else np.uint8)
    pixels = 1 - pixels if header.kind in (1, 4) else pixels  # in a bitmap, 1 is ink
    return from_array(widened(pixels, header.white) if header.white < 255 else pixels)


def _header(content: bytes) -> _Header:
    found = _HEADER.match(content, 0, _HEADER_BYTES)
    if not found or not 0 < (white := int(found[4] or 1)) < 2**16:
        raise damaged("its header is not that of a PBM, PGM or PPM file")
    return _Header(int(content[1:2]), int(found[2]), int(found[3]), white, found[0])


def _text(body: bytes, header: _Header, count: int) -> NDArray[Any]:
    body = re.sub(_COMMENT, b"", body)
    if header.kind == 1:  # its digits need no spaces
        samples = np.frombuffer(body.translate(None, b" \t\r\n"), np.uint8) - ord("0")
    else:
        samples = np.fromstring(body.strip(), np.int32, sep=" ")
    if len(samples) != count:
        raise damaged(f"it has {len(samples):,} values, and its header promises {count:,}")
    return samples


def _binary(body: bytes, header: _Header, count: int) -> NDArray[Any]:
    kind, row = np.dtype(">u2" if header.white > 255 else "u1"), (header.width + 7) // 8
    length = header.height * row if header.kind == 4 else count * kind.itemsize
    if len(body) < length:
        raise damaged("the file is cut short")
    if body[length : length + 8].lstrip().startswith(STARTS):
        raise UserError("the file holds several images: save each in a file of its own")
    # Windows programs end the header with two bytes, where the format has one.
    start = int(len(body) > length and header.text[-1:] + body[:1] == b"\r\n")
    samples = np.frombuffer(body, kind, length // kind.itemsize, start)
    if header.kind == 4:
        return np.unpackbits(samples.reshape(header.height, row), axis=1, count=header.width)
    return samples
