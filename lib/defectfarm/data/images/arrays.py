"""What a decoded image is, and how large it may be."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from defectfarm.errors import LimitError, UserError

Frame = NDArray[Any]
"""Height × width × 1 or 3 channels: uint8, or for deep images a wider integer or a float."""

MAX_PIXELS = 8192 * 8192
SIDEWAYS = (5, 6, 7, 8)
"""The orientations of EXIF and TIFF that swap width and height."""


def too_large(most_pixels: int) -> LimitError:
    return LimitError(f"the image has more than the {most_pixels:,} pixels allowed")


def from_array(pixels: NDArray[Any]) -> Frame:
    """Some pixels may be NaN, which is how float images say that they have no data."""
    frame = pixels[..., None] if pixels.ndim == 2 else pixels
    if not frame.size or frame.shape[2:] not in ((1,), (3,)):
        raise UserError(f"pixels of shape {pixels.shape} are neither grey nor RGB")
    if frame.dtype.kind == "f" and not np.isfinite(frame).any():
        raise UserError("none of the image's pixels is a finite number")
    return frame


def widened(pixels: NDArray[Any], white: int) -> NDArray[Any]:
    """Samples of fewer than 8 bits, from 0 to 255."""
    return np.asarray((pixels.astype(np.uint16) * 255 + white // 2) // white, np.uint8)


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    pixels = pixels[::-1] if orientation in (3, 4, 6, 7) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 7, 8) else pixels
    return np.ascontiguousarray(pixels.swapaxes(0, 1) if orientation in SIDEWAYS else pixels)


def to_pillow(frame: Frame) -> Image.Image:
    return Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame)


def is_colour(frame: Frame) -> bool:
    """Grey images are often saved as RGB or with a palette; they are still grey."""
    glance_then_all = (frame[len(frame) // 2], frame) if frame.shape[2] == 3 else ()
    # A NaN differs from everything, and is no colour.
    return any(
        ((part[..., :2] < part[..., 1:]) | (part[..., :2] > part[..., 1:])).any()
        if part.dtype.kind == "f"
        else (part[..., :2] != part[..., 1:]).any()
        for part in glance_then_all
    )
