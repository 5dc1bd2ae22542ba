"""From a decoded frame to what a model is fed. Training and serving both come through here."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict

from defectfarm.data.alignment import MAX_SHIFT, fitted_reference
from defectfarm.data.images import Frame, to_pillow
from defectfarm.errors import UserError

MAIN_VIEW = "defect"
"""The defect's own image, which its position refers to."""
REFERENCE_VIEWS = ("reference", "ref")
"""Names of a view that shows the same place without the defect."""

type Pixels = NDArray[np.uint8]
"""One crop or many, as [images ×] size × size × channels."""

type Position = tuple[int, int]
"""Column and row in the frame, from its top left corner."""


class Window(NamedTuple):
    """Where a crop lies in its frame."""

    left: int
    top: int
    width: int
    height: int


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    crop: int | None
    """Side of the square that is cut around the defect. None takes the whole frame."""
    size: int
    channels: int
    """Of one view."""
    views: tuple[str, ...] = (MAIN_VIEW,)
    levels: tuple[float, float] | None = None
    """The values that count as black and white in images of more than 8 bits."""
    needs_position: bool = False
    """Whether training said where each defect was, so that the centre would be only a guess."""

    @property
    def planes(self) -> int:
        """A crop's channels, over all of its views."""
        return self.channels * len(self.views)

    @property
    def is_centred(self) -> bool:
        """Whether each defect is known to be in the middle of its crop."""
        return self.needs_position and self.crop is not None

    @property
    def further_views(self) -> list[str]:
        return [view for view in self.views if view != MAIN_VIEW]

    def apply(
        self, frame: Frame, position: Position | None = None, further: Mapping[str, Frame] = {}
    ) -> Pixels:
        """`further` has the frames of the other views. A crop has each view's channels in turn."""
        window = self.window(frame, position)
        main = self.to_8_bits(_cut(frame, window))
        patches = [
            main if view == MAIN_VIEW else self._patch_of(view, further, frame, window, main)
            for view in self.views
        ]
        # This copies too, so that a crop never keeps its whole frame in memory.
        return np.concatenate([self._scaled(patch) for patch in patches], 2)

    def _patch_of(
        self, view: str, further: Mapping[str, Frame], frame: Frame, window: Window, main: Pixels
    ) -> Pixels:
        if (own := further.get(view)) is None:
            raise UserError(f"the model needs the view {view!r}: give it as image.{view}")
        if own.shape[:2] != frame.shape[:2]:  # another detector may have another resolution
            own = _resized(self.to_8_bits(own), frame.shape[1], frame.shape[0])
        if view not in REFERENCE_VIEWS:
            return self.to_8_bits(_cut(own, window))
        return fitted_reference(main, self.to_8_bits(_cut(own, window, MAX_SHIFT)))

    def _scaled(self, patch: Pixels) -> Pixels:
        if patch.shape == (self.size, self.size, self.channels):
            return patch
        return _resized(patch, self.size, self.size, "L" if self.channels == 1 else "RGB")

    def by_view(self, pixels: Pixels) -> list[Pixels]:
        step = self.channels
        return [pixels[..., start : start + step] for start in range(0, self.planes, step)]

    def side_by_side(self, crop: Pixels) -> Pixels:
        """A crop's views as one image, for people."""
        return np.concatenate(self.by_view(crop), 1)

    def check_position(self, width: int, height: int, position: Position | None) -> None:
        if position is not None:
            if cause := why_outside(width, height, position):
                raise UserError(cause)
        elif self.needs_position and self.crop and max(width, height) > self.crop:
            raise UserError(
                f"the frame is {width} × {height} px and the model looks at {self.crop} px around "
                "a defect: give the defect's place as pixel_x and pixel_y"
            )

    def to_source_depth(self, pixels: Pixels, depth: str) -> Frame:
        """Undoes the scaling to 8 bits."""
        if self.levels is None:
            return pixels
        values = self.levels[0] + pixels * ((self.levels[1] - self.levels[0]) / 255)
        if np.dtype(depth).kind != "f":
            values = values.round().clip(np.iinfo(depth).min, np.iinfo(depth).max)
        return np.asarray(values, depth)

    def window(self, frame: Frame, position: Position | None) -> Window:
        height, width = frame.shape[:2]
        self.check_position(width, height, position)
        if self.crop is None:
            return Window(0, 0, width, height)
        x, y = position or (width // 2, height // 2)
        return Window(x - self.crop // 2, y - self.crop // 2, self.crop, self.crop)

    def to_8_bits(self, patch: Frame) -> Pixels:
        if patch.dtype == np.uint8:
            return patch
        if self.levels is None:
            raise UserError("the image has more than 8 bits, and the model knows only 8-bit images")
        black, white = self.levels
        scaled = (patch.astype(np.float32) - black) * (255 / ((white - black) or 1))
        return np.asarray(scaled.round().clip(0, 255), np.uint8)


def _cut(frame: Frame, window: Window, margin: int = 0) -> Frame:
    """Beyond the frame's edge, the outermost pixels repeat."""
    left, top = window.left - margin, window.top - margin
    right, bottom = left + window.width + 2 * margin, top + window.height + 2 * margin
    patch = frame[max(top, 0) : bottom, max(left, 0) : right]
    if patch.shape[:2] == (bottom - top, right - left):
        return patch
    past = [(-top, bottom - frame.shape[0]), (-left, right - frame.shape[1]), (0, 0)]
    return np.pad(patch, np.maximum(past, 0), "edge")


def _resized(patch: Pixels, width: int, height: int, mode: str | None = None) -> Pixels:
    image = to_pillow(patch).resize((width, height), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image.convert(mode)))


def why_outside(width: int, height: int, position: Position) -> str:
    """Empty for a position inside the frame."""
    if 0 <= position[0] < width and 0 <= position[1] < height:
        return ""
    return f"the position {position} is outside the {width} × {height} px frame"
