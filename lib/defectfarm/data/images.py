"""The one decoder and encoder of image files."""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from defectfarm.errors import LimitError, UserError

Frame = NDArray[Any]
"""Height × width × 1 or 3 channels: uint8, or for deep images uint16, int32 or float32."""

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff"}
MAX_BYTES = 128 * 2**20
MAX_PIXELS = 8192 * 8192
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_LOSSLESS = (1, 5, 8, 32773, 32946)  # TIFF's codes for none, LZW, deflate and PackBits
_REDUCED = 1  # TIFF's mark on a page that is only a preview
_DAMAGE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    TypeError,
    RuntimeError,
    KeyError,
    struct.error,
)
# Our own limit is the stricter one.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(content: bytes, most_pixels: int = MAX_PIXELS) -> Frame:
    """An image file, upright and without alpha."""
    with _naming_failure():
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            image.seek(1)
            if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _REDUCED:
                raise UserError(
                    "the TIFF has several pages: name one in a manifest's `page` column"
                )
            image.seek(0)
        return _frame(image, min(most_pixels, MAX_PIXELS), lambda: content)


class Stack:
    """An image file that stays on disk, and is decoded a page at a time."""

    def __init__(self, path: str) -> None:
        with _naming_failure():
            self._image: Any = Image.open(path, formats=_FORMATS)
        self._path = path
        self._file: Any = None
        self.has_pages = bool(getattr(self._image, "is_animated", False))

    def count(self) -> int:
        with _naming_failure():
            return int(getattr(self._image, "n_frames", 1))

    def page(self, number: int) -> Frame:
        with _naming_failure():
            try:
                if (pixels := self._plain_page(number)) is not None:
                    return from_array(pixels)
                self._image.seek(number - 1)
            except (EOFError, IndexError):
                raise UserError(f"{self._path} has no page {number}") from None
            return _frame(self._image, MAX_PIXELS, lambda: np.memmap(Path(self._path), mode="r"))

    def _plain_page(self, number: int) -> NDArray[Any] | None:
        """Upright, lossless, and grey or RGB. Pillow slows down with each page that it reads."""
        import tifffile

        if self._image.format != "TIFF":
            return None
        self._file = self._file or tifffile.TiffFile(self._path, is_lsm=False, is_scanimage=False)
        page = self._file.pages[number - 1]
        is_plain = (
            page.compression in _LOSSLESS
            and (page.photometric, page.axes, page.samplesperpixel) in ((1, "YX", 1), (2, "YXS", 3))
            and page.bitspersample in (8, 16)
            and page.sampleformat == page.tags.valueof("Orientation", 1) == 1
            and page.imagewidth * page.imagelength <= MAX_PIXELS
        )
        return page.asarray(maxworkers=1) if is_plain else None


def pixel_count(content: bytes) -> int:
    """From the header alone."""
    with _naming_failure():
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        return image.width * image.height


@contextmanager
def _naming_failure() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise _too_large(MAX_PIXELS) from error
    except UnidentifiedImageError as error:
        raise UserError("not a PNG, JPEG, TIFF or BMP image") from error
    except _DAMAGE as error:
        raise UserError(f"the image is damaged ({error})") from error


def _too_large(most_pixels: int) -> LimitError:
    return LimitError(f"the image has more than the {most_pixels:,} pixels allowed")


def _frame(image: Any, most_pixels: int, content: Callable[[], Any]) -> Frame:
    if image.width * image.height > most_pixels:
        raise _too_large(most_pixels)
    if image.mode in ("RGB", "RGBA", "LA") and _has_16_bits(image):
        return _deep_colour(image, content())
    image.load()  # which turns a TIFF upright itself
    if "exif" in image.info:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode not in ("L", "RGB", "F") and not image.mode.startswith("I"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    return from_array(np.asarray(image))


def _has_16_bits(image: Any) -> bool:
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return bool(image.format == "PNG" and image.tile and ";16" in image.tile[0].args)


def _deep_colour(image: Any, content: Any) -> Frame:
    """Pillow would keep only the upper 8 bits, which turns 12-bit data black."""
    import imagecodecs

    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        raise UserError("16-bit colour with an EXIF rotation is not read: save it upright")
    if image.format == "PNG":
        pixels = imagecodecs.png_decode(content)
    else:
        pixels = imagecodecs.tiff_decode(content, index=image.tell())
        is_planar = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
        pixels = np.moveaxis(pixels, 0, 2) if is_planar else pixels
    return from_array(pixels[..., : 1 if pixels.shape[2] < 3 else 3])


def from_array(pixels: NDArray[Any]) -> Frame:
    frame = pixels[..., None] if pixels.ndim == 2 else pixels
    if not frame.size or frame.shape[2:] not in ((1,), (3,) if frame.dtype.kind == "u" else (1,)):
        raise UserError(f"pixels of shape {pixels.shape} are neither grey nor 8- or 16-bit RGB")
    if frame.dtype.kind == "f" and not np.isfinite(frame).all():
        raise UserError("the image has pixels that are not finite numbers")
    return frame


def to_pillow(frame: Frame) -> Image.Image:
    return Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame)


def is_colour(frame: Frame) -> bool:
    """Grey images are often saved as RGB or with a palette; they are still grey."""
    glance_then_all = (frame[len(frame) // 2], frame) if frame.shape[2] == 3 else ()
    return any((part[..., :2] != part[..., 1:]).any() for part in glance_then_all)


def full_scale(brightest: float, depth: str) -> float:
    """White in the fewest bits that hold `brightest`: 4095 for 12-bit data, 1 for most floats."""
    is_whole = np.dtype(depth).kind != "f"
    return float(2 ** np.ceil(np.log2(max(brightest + is_whole, 2 * is_whole, 1e-30)))) - is_whole


def suffix_of(content: bytes) -> str:
    return f".{Image.open(io.BytesIO(content), formats=_FORMATS).format}".lower()


def lossless_suffix(frame: Frame) -> str:
    return ".png" if frame.dtype.kind == "u" else ".tiff"


def encode(frame: Frame) -> bytes:
    if frame.shape[2] == 3 and frame.dtype != np.uint8:
        import imagecodecs

        return bytes(imagecodecs.png_encode(np.ascontiguousarray(frame), level=1))
    file = io.BytesIO()
    to_pillow(frame).save(file, lossless_suffix(frame)[1:], compress_level=1)
    return file.getvalue()
