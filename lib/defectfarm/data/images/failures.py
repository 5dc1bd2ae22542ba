"""Turns what the decoding libraries raise into an error for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError

from defectfarm.data.images.arrays import MAX_PIXELS, too_large
from defectfarm.errors import UserError


def damaged(cause: object) -> UserError:
    return UserError(f"the image is damaged ({cause})")


@contextmanager
def naming_failure() -> Iterator[None]:
    try:
        yield
    except (UserError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise too_large(MAX_PIXELS) from error
    except UnidentifiedImageError as error:
        raise UserError("not a PNG, JPEG, TIFF, BMP, WebP or PNM image") from error
    except Exception as error:  # a parser that is fed a damaged header can raise anything
        raise damaged(error) from error
