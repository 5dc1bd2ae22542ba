"""Finds the picture, or a stack's page, among the pages of a TIFF."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image

from defectfarm.data.images import pillow, tiff_pixels
from defectfarm.data.images.arrays import MAX_PIXELS, SIDEWAYS, Frame
from defectfarm.data.images.failures import damaged
from defectfarm.data.images.tiff_limits import check_segments, check_size
from defectfarm.errors import UserError

_MOST_PAGES_OF_A_PICTURE = 16
_LIKENESS = 0.7
_errors: ContextVar[list[str] | None] = ContextVar("errors", default=None)


class Tiff:
    """The file stays open, and is decoded a page at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        with _logged_errors():
            # The flags keep tifffile from reading all pages of some makers' files at once.
            self._pages: Any = tifffile.TiffFile(
                file, name="", is_lsm=False, is_ndpi=False, is_scanimage=False
            ).pages

    @cached_property
    def has_pages(self) -> bool:
        with _logged_errors():
            return bool(self._pages.is_multipage)

    def count(self) -> int:
        with _logged_errors():
            return len(self._pages)

    def size(self) -> tuple[int, int]:
        page = self._leading_pages()[0]
        width, height = int(page.imagewidth), int(page.imagelength)
        return (height, width) if tiff_pixels.orientation(page) in SIDEWAYS else (width, height)

    def picture(self, most_pixels: int = MAX_PIXELS, is_stored: bool = False) -> Frame:
        """The one that it holds, apart from previews and masks."""
        page, *others = self._leading_pages()
        if is_stored or not others:
            return self._frame(page, most_pixels)
        unmarked = [other for other in others if not _is_marked_lesser(other, page)]
        if len(others) < _MOST_PAGES_OF_A_PICTURE and all(_is_small(o, page) for o in unmarked):
            frame = self._frame(page, most_pixels)
            if all(_is_likeness(self._frame(other, most_pixels), frame) for other in unmarked):
                return frame
        raise UserError("the TIFF has several pages: name one in a manifest's `page` column")

    def page(self, number: int, name: str) -> Frame:
        """Previews count, as they do in other programs, but they are not handed out."""
        with _logged_errors():
            try:
                page = _fullest(self._pages[number - 1])
            except IndexError:
                raise UserError(f"{name} has no page {number}") from None
            is_lesser = page.subfiletype and _is_marked_lesser(page, self._largest)
        if not is_lesser:
            return self._frame(page, MAX_PIXELS)
        if number == 1 and sum(not p.is_reduced for p in self._leading_pages()) == 1:
            return self.picture()
        raise UserError(f"page {number} of {name} is only a preview or a mask")

    @cached_property
    def _largest(self) -> Any:
        return self._leading_pages()[0]

    def _leading_pages(self) -> list[Any]:
        """The largest comes first."""
        pages = []
        with _logged_errors() as errors:
            for index in range(_MOST_PAGES_OF_A_PICTURE + 1):
                try:
                    pages.append(_fullest(self._pages[index]))
                except IndexError:
                    break
        if not pages or (len(pages) == 1 and any("page offset" in error for error in errors)):
            raise damaged("the TIFF is cut short")
        return sorted(pages, key=lambda page: (-_area(page), page.is_reduced or page.is_mask))

    def _frame(self, page: Any, most_pixels: int) -> Frame:
        check_size(page, most_pixels)
        if tiff_pixels.needs_libtiff(page):
            self._by_libtiff.seek(page.index)
            if self._by_libtiff.width * self._by_libtiff.height != _area(page):
                raise damaged("its header gives two sizes")
            return pillow.as_frame(self._by_libtiff)
        check_segments(page)
        with _logged_errors() as errors:
            samples = page.asarray(squeeze=False, maxworkers=1)
        if errors:
            raise damaged(errors[0])
        return tiff_pixels.as_frame(samples, page)

    @cached_property
    def _by_libtiff(self) -> Any:
        return Image.open(self._file, formats=["TIFF"])


def _area(page: Any) -> int:
    return int(page.imagewidth) * int(page.imagelength)


def _fullest(page: Any) -> Any:
    """Cameras put a preview on the page itself, and the picture in a SubIFD."""
    if not page.subifds:
        return page
    return max([page, *page.pages[:_MOST_PAGES_OF_A_PICTURE]], key=_area)


def _is_marked_lesser(page: Any, largest: Any) -> bool:
    """Some programs mark every page of a stack as reduced, so the mark alone is not enough."""
    is_reduced = page.is_reduced and (_area(page) < _area(largest) or not largest.is_reduced)
    return bool(is_reduced or (page.is_mask and not largest.is_mask))


def _is_small(page: Any, largest: Any) -> bool:
    return 3 * _area(page) <= _area(largest)


def _is_likeness(small: Frame, frame: Frame) -> bool:
    """A small page that shows something else, such as another detector's image, is no preview."""
    with np.errstate(all="ignore"):
        preview, full = (np.nan_to_num(one.mean(2, np.float32)) for one in (small, frame))
    if preview.min() == preview.max():  # a blank page holds nothing that could be lost
        return True
    (height, width), image = preview.shape, Image.fromarray(full)
    rows = np.arange(height) * image.height // height
    columns = np.arange(width) * image.width // width
    shrunk = [
        full[np.ix_(rows, columns)],
        np.asarray(image.resize((width, height), Image.Resampling.NEAREST)),
        np.asarray(image.resize((width, height), Image.Resampling.BOX)),
    ]
    with np.errstate(all="ignore"):
        return any(np.corrcoef(preview.ravel(), one.ravel())[0, 1] > _LIKENESS for one in shrunk)


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    """tifffile fills damaged strips with zeros, and says so only in its log."""
    errors: list[str] = []
    token = _errors.set(errors)
    try:
        yield errors
    finally:
        _errors.reset(token)


def _is_someone_elses(record: logging.LogRecord) -> bool:
    if (errors := _errors.get()) is not None and record.levelno >= logging.ERROR:
        errors.append(record.getMessage().rpartition("> ")[2])
    return errors is None


tifffile.logger().addFilter(_is_someone_elses)
