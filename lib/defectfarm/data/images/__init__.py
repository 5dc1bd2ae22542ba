"""The one decoder and encoder of image files."""

import io
from typing import BinaryIO

import numpy as np

from defectfarm.data.images import jpeg, pillow, pnm
from defectfarm.data.images.arrays import MAX_PIXELS, Frame, from_array, is_colour, to_pillow
from defectfarm.data.images.failures import naming_failure

__all__ = ["MAX_PIXELS", "Frame", "from_array", "is_colour", "to_pillow"]

SUFFIXES = {
    ".bmp", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip
MAX_BYTES = 128 * 2**20
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def decode(content: bytes, most_pixels: int = MAX_PIXELS, is_stored: bool = False) -> Frame:
    """An image file, upright and without alpha.

    A file that `is_stored` was accepted once, so a lost ending or a further page is let pass.
    """
    most_pixels = min(most_pixels, MAX_PIXELS)
    with naming_failure():
        if content.startswith(TIFF_STARTS):
            from defectfarm.data.images.tiff import Tiff  # tifffile is slow to import

            # Closing frees the content at once. tifffile's objects wait for the garbage collector.
            with io.BytesIO(content) as file:
                return Tiff(file).picture(most_pixels, is_stored)
        if content.startswith(pnm.STARTS):
            return pnm.decode(content, most_pixels)
        if content.startswith(jpeg.START):
            content = content + jpeg.END if is_stored else jpeg.with_strict_ending(content)
        return pillow.decode(content, most_pixels)


def size_of(file: BinaryIO) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    start = file.read(4)
    file.seek(0)
    with naming_failure():
        if start.startswith(TIFF_STARTS):
            from defectfarm.data.images.tiff import Tiff

            return Tiff(file).size()
        return pnm.size_of(file) if start.startswith(pnm.STARTS) else pillow.size_of(file)


def pixel_count(content: bytes) -> int:
    """From the header alone."""
    with io.BytesIO(content) as file, naming_failure():
        # Unlike `size_of`, opening a file never looks for its rotation.
        is_own = content.startswith(TIFF_STARTS + pnm.STARTS)
        width, height = size_of(file) if is_own else pillow.opened(file).size
    return width * height


def suffix_of(content: bytes) -> str:
    starts = {".tiff": TIFF_STARTS, ".pnm": pnm.STARTS, ".jpeg": (jpeg.START,)}
    own = (suffix for suffix, start in starts.items() if content.startswith(start))
    return next(own, None) or f".{pillow.opened(io.BytesIO(content)).format}".lower()


def lossless_suffix(frame: Frame) -> str:
    return ".png" if frame.dtype.kind == "u" and frame.itemsize <= 2 else ".tiff"


def encode(frame: Frame) -> bytes:
    file, is_grey = io.BytesIO(), frame.shape[2] == 1
    if lossless_suffix(frame) == ".tiff":
        import tifffile

        tifffile.imwrite(file, frame[..., 0] if is_grey else frame, photometric=1 if is_grey else 2)
    elif is_grey or frame.dtype == np.uint8:
        to_pillow(frame).save(file, "png", compress_level=1)
    else:
        import imagecodecs

        file.write(imagecodecs.png_encode(np.ascontiguousarray(frame), level=1))
    return file.getvalue()
