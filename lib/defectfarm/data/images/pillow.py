"""PNG, JPEG, BMP and WebP files, which Pillow reads."""

import io
import warnings
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from defectfarm.data.images.arrays import SIDEWAYS, Frame, from_array, too_large, upright
from defectfarm.errors import UserError

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
_TAIL_BYTES = 2**16
# Our own limit is the stricter one.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def opened(file: BinaryIO) -> Any:
    return Image.open(file, formats=_FORMATS)


def decode(content: bytes, most_pixels: int) -> Frame:
    image = opened(io.BytesIO(content))
    if image.width * image.height > most_pixels:
        raise too_large(most_pixels)
    if image.format == "WEBP" and image.is_animated:
        raise UserError("the WebP is an animation: save one of its frames")
    if image.format == "PNG" and image.mode in ("RGB", "RGBA", "LA") and _has_16_bits(image):
        import imagecodecs

        # Pillow would keep only the upper 8 bits, which turns 12-bit data black.
        pixels = imagecodecs.png_decode(content)
        pixels = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
        return from_array(upright(pixels, _orientation(image, io.BytesIO(content))))
    return as_frame(image)


def as_frame(image: Any) -> Frame:
    image.load()  # which turns a TIFF upright itself
    if "exif" in image.info:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode not in ("L", "RGB", "F") and not image.mode.startswith("I"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    return from_array(np.asarray(image))


def size_of(file: BinaryIO) -> tuple[int, int]:
    width, height = (image := opened(file)).size
    return (height, width) if _orientation(image, file) in SIDEWAYS else (width, height)


def _has_16_bits(png: Any) -> bool:
    return bool(png.tile and ";16" in png.tile[0].args)


def _orientation(image: Any, file: BinaryIO) -> int:
    has_exif = "exif" in image.info
    if image.format == "PNG" and not has_exif:  # it may come after the pixels
        file.seek(max(file.seek(0, io.SEEK_END) - _TAIL_BYTES, 0))
        has_exif = b"eXIf" in file.read()
    orientation: int = image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
    return orientation
