"""The one image decoder."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from defectfarm.errors import LimitError, UserError

Frame = NDArray[Any]
"""Height × width × 1 or 3 channels: uint8, or for deep grey images uint16, int32 or float32."""

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff"}
MAX_BYTES = 128 * 2**20
MAX_PIXELS = 8192 * 8192
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
# Our own limit is the stricter one.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(content: bytes, most_pixels: int = MAX_PIXELS) -> Frame:
    """The first page of an image file, upright and without alpha."""
    with _opened(content, min(most_pixels, MAX_PIXELS)) as image:
        ImageOps.exif_transpose(image, in_place=True)
        frame = np.atleast_3d(np.asarray(_grey_or_rgb(image)))
    return from_array(frame)


def pixel_count(content: bytes) -> int:
    """From the header alone."""
    with _opened(content, MAX_PIXELS) as image:
        return image.width * image.height


@contextmanager
def _opened(content: bytes, most_pixels: int) -> Iterator[Image.Image]:
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > most_pixels:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError as error:
        raise LimitError(f"the image has more than the {most_pixels:,} pixels allowed") from error
    except UnidentifiedImageError as error:
        raise UserError("not a PNG, JPEG, TIFF or BMP image") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise UserError(f"the image is damaged ({error})") from error


def from_array(pixels: NDArray[Any]) -> Frame:
    frame = np.atleast_3d(pixels)
    if not frame.size or frame.shape[2] not in ((1, 3) if frame.dtype == np.uint8 else (1,)):
        raise UserError(f"pixels of shape {pixels.shape} are neither grey nor 8-bit RGB")
    if frame.dtype.kind == "f" and not np.isfinite(frame).all():
        raise UserError("the image has pixels that are not finite numbers")
    return frame


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("L", "RGB", "F") or image.mode.startswith("I"):
        return image
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def is_colour(frame: Frame) -> bool:
    """Grey images are often saved as RGB or with a palette; they are still grey."""
    red, green, blue = frame[..., 0], frame[..., frame.shape[2] // 2], frame[..., -1]
    return frame.shape[2] == 3 and bool((red != green).any() or (red != blue).any())


def suffix_of(content: bytes) -> str:
    return f".{Image.open(io.BytesIO(content), formats=_FORMATS).format}".lower()


def lossless_suffix(frame: Frame) -> str:
    return ".png" if frame.dtype.kind == "u" else ".tiff"


def encode(frame: Frame) -> bytes:
    image = Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame)
    file = io.BytesIO()
    image.save(file, lossless_suffix(frame)[1:], compress_level=1)
    return file.getvalue()
