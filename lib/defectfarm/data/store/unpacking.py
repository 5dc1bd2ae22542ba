"""Decodes a stored frame. What an earlier release accepted must open, and fit its data set."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from defectfarm.data import images
from defectfarm.data.images.failures import naming_failure
from defectfarm.data.images.pillow import as_frame
from defectfarm.errors import UserError

DECODER = 2
"""Part of every cache key. Raise it when a file that could be stored decodes to other pixels."""


def unpack(content: bytes, levels: tuple[float, float] | None) -> images.Frame:
    """`levels` are the data set's."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        page: images.Frame = np.load(io.BytesIO(content), allow_pickle=False)
        return page
    try:
        frame = images.decode(content, is_stored=True)
    except UserError:
        return _as_first_read(content)
    if content.startswith(images.TIFF_STARTS) and frame.dtype != np.uint8:
        # A scale that was measured on a misread TIFF, such as its negative, fits only that reading.
        with suppress(UserError):
            if not _fits(frame, levels) and _fits(first := _as_first_read(content), levels):
                return first
    return frame


def _as_first_read(content: bytes) -> images.Frame:
    """Earlier releases read TIFFs with Pillow, which lets some kinds of damage pass."""
    with naming_failure():
        return as_frame(Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "TIFF", "BMP"]))


def _fits(frame: images.Frame, levels: tuple[float, float] | None) -> bool:
    if levels is None or frame.dtype == np.uint8:
        return levels is None and frame.dtype == np.uint8
    sample = frame[:: len(frame) // 8 + 1, :: frame.shape[1] // 8 + 1]
    return bool(((levels[0] <= sample) & (sample <= levels[1])).any())
