"""What the samples of a TIFF page mean, as grey or RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from defectfarm.data.images.arrays import Frame, from_array, upright, widened
from defectfarm.errors import UserError

_PHOTOMETRIC, _ORIENTATION = 262, 274
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MASK, PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_CHANNELS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}


def orientation(page: Any) -> Any:
    return page.tags.valueof(_ORIENTATION, 1)


def needs_libtiff(page: Any) -> bool:
    """tifffile gives no RGB for these old forms."""
    is_subsampled = page.photometric == PHOTOMETRIC.YCBCR and page.is_subsampled
    return bool(
        page.compression in (COMPRESSION.OJPEG, COMPRESSION.THUNDERSCAN)
        or page.photometric == PHOTOMETRIC.CIELAB
        or (is_subsampled and page.compression not in (COMPRESSION.NONE, COMPRESSION.JPEG))
    )


def as_frame(samples: NDArray[Any], page: Any) -> Frame:
    """`samples` are planes × 1 × height × width × samples, as tifffile gives them."""
    pixels = samples[0, 0] if len(samples) == 1 else np.moveaxis(samples[:, 0, ..., 0], 0, 2)
    photometric = _photometric(page)
    if photometric == PHOTOMETRIC.PALETTE:
        pixels = _palette(page).take(pixels[..., 0], axis=0)
    else:
        pixels = _as_light(pixels, photometric, page)
    return from_array(upright(_in_a_usual_type(pixels), orientation(page)))


def _photometric(page: Any) -> Any:
    is_colour = page.samplesperpixel - len(page.extrasamples) >= 3
    if _PHOTOMETRIC not in page.tags and page.bitspersample != 1:
        return PHOTOMETRIC.RGB if is_colour else PHOTOMETRIC.MINISBLACK
    if page.photometric == PHOTOMETRIC.YCBCR:
        if page.samplesperpixel == 1:
            return PHOTOMETRIC.MINISBLACK
        if page.compression == COMPRESSION.JPEG and page.shaped[-1] == 3:
            return PHOTOMETRIC.RGB  # libjpeg has converted it
    if page.photometric == PHOTOMETRIC.LINEAR_RAW and is_colour:
        return PHOTOMETRIC.RGB
    return page.photometric


def _palette(page: Any) -> NDArray[Any]:
    """Its values should have 16 bits, but many programs write 8."""
    colours: NDArray[Any] = np.asarray(page.colormap).reshape(3, -1).T
    if colours.max() <= 255:
        return colours.astype(np.uint8)
    return colours if page.bitspersample > 8 else (colours >> 8).astype(np.uint8)


def _as_light(pixels: NDArray[Any], photometric: Any, page: Any) -> NDArray[Any]:
    channels, kind = _CHANNELS.get(photometric, 1), pixels.dtype.kind
    # tifffile has already widened samples of unequal sizes, such as RGB 565.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * pixels.itemsize
    if bits < 8 and kind != "i":
        pixels, bits, kind = widened(pixels, 2**bits - 1), 8, "u"
    # Signed values mirror around -0.5, which keeps them in their type.
    white = {"u": 2**bits - 1, "i": -1, "f": 1}[kind]
    extra, pixels = pixels[..., channels:], pixels[..., :channels]
    if page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,) and extra.size and kind == "u":
        # These samples were multiplied by the alpha, which is to be ignored.
        gain = white / np.maximum(extra[..., :1], 1, dtype=np.float32)
        pixels = (pixels * gain).round().clip(0, white).astype(pixels.dtype)
    if pixels.shape[2] == channels:
        if photometric in (*_GREY, PHOTOMETRIC.RGB):
            return pixels
        if photometric == PHOTOMETRIC.MINISWHITE:
            return np.asarray(white - pixels)
        if photometric == PHOTOMETRIC.SEPARATED and kind != "i":
            light = (white - pixels[..., :3]) * ((white - pixels[..., 3:]) / np.float32(white))
            return np.asarray(light if kind == "f" else light.round(), pixels.dtype)
        if photometric == PHOTOMETRIC.YCBCR and pixels.dtype == np.uint8:
            image = Image.frombytes("YCbCr", (page.imagewidth, page.imagelength), pixels.tobytes())
            return np.asarray(image.convert("RGB"))
    raise UserError(
        f"the TIFF's colours, {getattr(photometric, 'name', photometric)} in "
        f"{page.samplesperpixel} × {bits} bits, are not read: save it as grey or RGB"
    )


def _in_a_usual_type(pixels: NDArray[Any]) -> NDArray[Any]:
    """A data set's version depends on the type, so these stay what they have always been."""
    kind, size = pixels.dtype.kind, pixels.itemsize
    if (kind == "i" and size < 4) or (kind == "u" and size == 4 and pixels.max() < 2**31):
        return pixels.astype(np.int32)
    return pixels.astype(np.float32) if kind == "f" and size < 4 else pixels
