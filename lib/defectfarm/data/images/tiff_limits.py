"""Checks from a TIFF page's header that its pixels are all there, and fit in memory."""

import io
import math
from typing import Any

from PIL import Image
from tifffile import COMPRESSION

from defectfarm.data.images import jpeg
from defectfarm.data.images.arrays import MAX_PIXELS, too_large
from defectfarm.data.images.failures import damaged
from defectfarm.errors import LimitError, UserError

_MOST_BYTES = 8 * MAX_PIXELS
_LARGEST_USUAL_TILE = 2048 * 2048
_OF_THE_GIVEN_SIZE = {
    COMPRESSION.NONE, COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4,
    COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PIXTIFF,
    COMPRESSION.PACKBITS, COMPRESSION.LZMA, COMPRESSION.ZSTD,
}  # fmt: skip
_OF_THEIR_OWN_SIZE = {COMPRESSION.JPEG, COMPRESSION.JPEG2000, COMPRESSION.PNG, COMPRESSION.WEBP}
"""Each strip or tile is an image file, and its own header says how much memory it takes."""


def check_size(page: Any, most_pixels: int) -> None:
    pixels = page.imagewidth * page.imagelength
    if pixels > most_pixels:
        raise too_large(most_pixels)
    if not pixels:
        raise damaged("it has no pixels")
    if page.imagedepth > 1:
        raise UserError("the TIFF holds a volume: save its slices as pages")
    if page.dtype is None or page.dtype.kind == "c":
        raise UserError(
            f"the TIFF's samples, of {page.bitspersample} bits in format {page.sampleformat:d}, "
            "are not integers or floats that can be read"
        )
    if page.is_tiled:
        tiled = math.prod(page.tile) * math.prod(page.chunked) * page.shaped[-1]
        if tiled > page.samplesperpixel * (4 * pixels + _LARGEST_USUAL_TILE):
            raise damaged("its tiles are far larger than the image")
    if page.nbytes > _MOST_BYTES:
        raise LimitError(f"the image takes more than {_MOST_BYTES // 2**20} MB when unpacked")


def check_segments(page: Any) -> None:
    """tifffile would leave a missing strip or tile black."""
    if page.compression not in _OF_THE_GIVEN_SIZE | _OF_THEIR_OWN_SIZE:
        name = getattr(page.compression, "name", page.compression)
        raise UserError(f"the TIFF's compression {name} is not read: save it with LZW or deflate")
    file = page.parent.filehandle
    if page.is_contiguous:  # which is read in one piece, and fails if any is missing
        return
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    # A sparse file leaves out empty tiles on purpose, with an offset and a length of 0.
    stored = [segment for segment in segments if any(segment) or not page.is_tiled]
    if (
        len(segments) < math.prod(page.chunked)
        or not stored
        or not all(0 < start < start + length <= file.size for start, length in stored)
    ):
        raise damaged("the TIFF is cut short")
    if sum(length for _, length in stored) > file.size + 2 * page.nbytes:
        raise damaged("its strips overlap")
    if page.compression in _OF_THEIR_OWN_SIZE:
        for start, length in stored:
            file.seek(start)
            if _pixel_count(file.read(length), page) > 4 * math.prod(page.chunks):
                raise damaged("a strip is larger than the header says")


def _pixel_count(segment: bytes, page: Any) -> int:
    if page.compression == COMPRESSION.JPEG:
        return jpeg.pixel_count(segment)
    return math.prod(Image.open(io.BytesIO(segment), formats=[page.compression.name]).size)
