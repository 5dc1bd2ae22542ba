"""Images that are given as Python objects. They become a manifest's rows, under made-up names."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps

from defectfarm.data import images
from defectfarm.data.defects import view_column
from defectfarm.errors import LimitError, UserError

type InMemory = NDArray[Any] | Image.Image
type Listing = Path | str | pd.DataFrame | Sequence[Listing]
"""A source whose images are files."""
type Given = Listing | InMemory | Mapping[str, Given] | Sequence[Given]
"""Any source. A mapping has the image, or the images, of each view."""

_PREFIX = "<image "
_CHANNELS = (1, 3, 4)


class NamedRows(NamedTuple):
    name: str
    """For messages."""
    rows: pd.DataFrame
    columns: Mapping[str, str]


def is_held(name: str) -> bool:
    return name.startswith(_PREFIX)


def files_and_rows(
    sources: Iterable[Given], columns: Mapping[str, str], held: dict[str, InMemory]
) -> list[Path | NamedRows]:
    """In the order given. `held` receives each image in memory, by its name in the rows."""

    def named(cell: Any) -> Any:
        if not isinstance(cell, np.ndarray | Image.Image):
            return cell
        held[name := f"{_PREFIX}{len(held)}>"] = cell
        return name

    def with_names(cells: pd.Series) -> pd.Series:
        return cells.map(named).astype(object) if cells.dtype == object else cells

    found: list[Path | NamedRows] = []
    for is_defect, items in groupby(_flattened(sources), lambda item: isinstance(item, dict)):
        if is_defect:
            rows = [{column: named(cell) for column, cell in item.items()} for item in items]
            found.append(NamedRows("the images given", pd.DataFrame(rows), {}))
            continue
        for item in items:
            if isinstance(item, pd.DataFrame):
                found.append(NamedRows("the DataFrame", item.apply(with_names), columns))
            else:
                found.append(Path(item).expanduser())
    return found


def _flattened(source: Any) -> Iterator[Any]:
    """Paths, DataFrames, and for each defect that is given alone a dict of its image columns."""
    if isinstance(source, str | os.PathLike | pd.DataFrame):
        yield source
    elif isinstance(source, Mapping):
        yield from _defects(source)
    elif isinstance(source, Image.Image) or _is_one_array(source):
        yield {"image": source}
    elif isinstance(source, Sequence | Iterator | np.ndarray | pd.Series):
        for item in source:
            yield from _flattened(item)
    else:
        raise UserError(
            f"Cannot read a value of type {type(source).__name__}. Give paths, NumPy arrays, PIL "
            "images, a DataFrame, or a mapping of view names to images."
        )


def _is_one_array(source: Any) -> bool:
    """An array of four axes, or of paths, is a list of images."""
    return isinstance(source, np.ndarray) and source.ndim != 4 and source.dtype.kind not in "OU"


def _defects(views: Mapping[Any, Any]) -> Iterator[dict[str, Any]]:
    cells = {}
    for view, given in views.items():
        column = view_column("image", str(view).casefold().removeprefix("image."))
        items = (item["image"] if isinstance(item, dict) else item for item in _flattened(given))
        cells["image" if view == "image" else column] = list(items)
    if "image" not in cells:
        raise UserError(f"The views {list(views)} lack the defect's own image, named 'defect'.")
    if len({len(listed) for listed in cells.values()}) > 1:
        raise UserError(f"The views {list(views)} must each have the same number of images.")
    for defect in zip(*cells.values(), strict=True):
        yield dict(zip(cells, defect, strict=True))


def as_frame(image: InMemory, levels: tuple[float, float] | None) -> images.Frame:
    """What a file of the same pixels gives. `levels` are the model's, if it knows deep images."""
    pixels = _decoded(image) if isinstance(image, Image.Image) else image
    if pixels.ndim != 2 and not (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS):
        raise UserError(
            f"its shape is {pixels.shape}, and an image is height × width, with or without × 1, 3 "
            "or 4 channels. Move the channels last, or pass several images as list(array)"
        )
    if pixels.shape[0] * pixels.shape[1] > images.MAX_PIXELS:
        raise LimitError(f"it has more than the {images.MAX_PIXELS:,} pixels allowed")
    if pixels.dtype != np.uint8 and (levels is None or pixels.dtype.kind not in "iuf"):
        raise UserError(
            f"its type is {pixels.dtype}, so it is not known which value is white. Scale it to "
            "0–255 and convert it with .astype('uint8')"
        )
    frame = images.from_array(pixels[..., :3] if pixels.ndim == 3 else pixels)
    if levels and frame.dtype.kind == "f":
        _check_scale(frame, *levels)
    return frame


def _check_scale(frame: images.Frame, black: float, white: float) -> None:
    """Floats that were scaled to 0–1, or to 0–255, would be answered as a blank image."""
    values = frame[np.isfinite(frame)]
    darkest, brightest = values.min(), values.max()
    # The brightest value may be a marker of missing data, which can be most of a frame.
    usual = np.median(values[values < brightest]) if darkest < brightest else brightest
    if brightest <= black + (white - black) / 255 or usual > 2 * white - black:
        raise UserError(
            f"its values go from {darkest:.3g} to {brightest:.3g}, and the model knows "
            f"images from {black:g} to {white:g}. Give them on that scale"
        )


def _decoded(image: Image.Image) -> images.Frame:
    """Through the one decoder, which settles palettes, alpha and the other modes."""
    try:
        ImageOps.exif_transpose(image).save(file := io.BytesIO(), "TIFF", compression="raw")
    except (OSError, ValueError) as error:
        raise UserError(f"it cannot be read ({error})") from error
    return images.decode(file.getvalue())
