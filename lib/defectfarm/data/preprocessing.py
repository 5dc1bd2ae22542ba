"""From a decoded frame to what a model is fed. Training and serving both come through here."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from defectfarm.data.alignment import MAX_SHIFT, fitted_reference
from defectfarm.data.borders import NO_BORDER, Border
from defectfarm.data.images import Frame, to_pillow
from defectfarm.data.visibility import visible
from defectfarm.errors import UserError

MAIN_VIEW = "defect"
"""The defect's own image, which its position refers to."""
REFERENCE_VIEWS = ("reference", "ref")
"""Names of a view that shows the same place without the defect."""

type Pixels = NDArray[np.uint8]
"""One crop or many, as [images ×] size × size × channels."""

type Position = tuple[int, int]
"""Column and row in the frame, from its top left corner."""

# At their defaults these are not written, so records without them keep their hashes.
OptionalBorder = Annotated[Border, Field(exclude_if=lambda border: not border)]
WhiteIn8Bits = Annotated[int, Field(exclude_if=lambda white: white == 255)]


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
    white_in_8_bits: WhiteIn8Bits = 255
    """The value that counts as white in 8-bit images."""
    border: OptionalBorder = NO_BORDER
    """The margin that is never read. Positions still count from the frame's own corner."""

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
        patches = self.patches(frame, position, further)
        scaled = [self._scaled(patch) for patch in patches]
        # Joining also copies, so that a crop that was not scaled never keeps its frame in memory.
        is_a_copy = len(scaled) == 1 and scaled[0] is not patches[0]
        return scaled[0] if is_a_copy else np.concatenate(scaled, 2)

    def patches(
        self, frame: Frame, position: Position | None = None, further: Mapping[str, Frame] = {}
    ) -> list[Pixels]:
        """Each view's crop before it is scaled."""
        left, top, width, height = self.window(frame, position)
        window = Window(left - self.border.left, top - self.border.top, width, height)
        main = self.to_8_bits(_cut(self.border.inside(frame), window))
        return [
            main if view == MAIN_VIEW else self._patch_of(view, further, frame, window, main)
            for view in self.views
        ]

    def _patch_of(
        self, view: str, further: Mapping[str, Frame], frame: Frame, window: Window, main: Pixels
    ) -> Pixels:
        """`window` counts from the corner of what the border leaves."""
        if (own := further.get(view)) is None:
            raise UserError(f"the model needs the view {view!r}: give it as image.{view}")
        margin = MAX_SHIFT if view in REFERENCE_VIEWS else 0
        size, own_size = frame.shape[1::-1], own.shape[1::-1]
        if own_size == size:
            patch = self.to_8_bits(_cut(self.border.inside(own), window, margin))
        else:  # another detector may have another resolution
            # The border goes first, or scaling would blend it into the rows beside it.
            border = self.border.scaled(size, own_size)
            if cause := border.why_unusable(own.shape[1], len(own), None):
                raise UserError(f"{view}: {cause}")
            inside = _resized(self.to_8_bits(border.inside(own)), *self.border.size_inside(*size))
            patch = _cut(inside, window, margin)
        return fitted_reference(main, patch) if margin else patch

    def _scaled(self, patch: Pixels) -> Pixels:
        if patch.shape == (self.size, self.size, self.channels):
            return patch
        return _resized(patch, self.size, self.size, "L" if self.channels == 1 else "RGB")

    def by_view(self, pixels: Pixels) -> list[Pixels]:
        step = self.channels
        return [pixels[..., start : start + step] for start in range(0, self.planes, step)]

    def side_by_side(self, crop: Pixels) -> Pixels:
        """A crop's views as one image, for people."""
        return np.concatenate([visible(view) for view in self.by_view(crop)], 1)

    def check_position(self, width: int, height: int, position: Position | None) -> None:
        if cause := self.border.why_unusable(width, height, position):
            raise UserError(cause)
        longest = max(self.border.size_inside(width, height))
        if position is None and self.needs_position and self.crop and longest > self.crop:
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
            return Window(
                self.border.left, self.border.top, *self.border.size_inside(width, height)
            )
        x, y = position or self.border.centre(width, height, self.crop)
        return Window(x - self.crop // 2, y - self.crop // 2, self.crop, self.crop)

    def to_8_bits(self, patch: Frame) -> Pixels:
        """Values beyond the scale are clipped, and NaN is black."""
        if patch.dtype == np.uint8 and self.white_in_8_bits == 255:
            return patch
        levels = (0, self.white_in_8_bits) if patch.dtype == np.uint8 else self.levels
        if levels is None:
            raise UserError("the image has more than 8 bits, and the model knows only 8-bit images")
        black, white = levels
        values = patch.astype(np.result_type(patch, np.float32))
        with np.errstate(over="ignore", invalid="ignore"):  # from a marker at its type's limit
            scaled = (values - black) * (255 / ((white - black) or 1))
            return np.asarray(np.fmin(np.fmax(scaled.round(), 0), 255), np.uint8)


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
