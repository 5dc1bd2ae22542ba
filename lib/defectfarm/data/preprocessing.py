"""From a decoded frame to what a model is fed. Training and serving both come through here."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict

from defectfarm.data.images import Frame, to_pillow
from defectfarm.errors import UserError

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
    levels: tuple[float, float] | None = None
    """The values that count as black and white in images of more than 8 bits."""
    needs_position: bool = False
    """Whether training said where each defect was, so that the centre would be only a guess."""

    def apply(self, frame: Frame, position: Position | None = None) -> Pixels:
        patch = self.to_8_bits(self._cut(frame, position))
        if patch.shape == (self.size, self.size, self.channels):
            return patch.copy()  # a view would keep the whole frame in memory
        image = to_pillow(patch).resize((self.size, self.size), Image.Resampling.BICUBIC)
        return np.atleast_3d(np.asarray(image.convert("L" if self.channels == 1 else "RGB")))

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

    def _cut(self, frame: Frame, position: Position | None) -> Frame:
        """Beyond the frame's edge, the outermost pixels repeat."""
        left, top, width, height = self.window(frame, position)
        right, bottom = left + width, top + height
        patch = frame[max(top, 0) : bottom, max(left, 0) : right]
        if patch.shape[:2] == (height, width):
            return patch
        past = [(-top, bottom - frame.shape[0]), (-left, right - frame.shape[1]), (0, 0)]
        beyond = np.maximum(past, 0)
        return np.pad(patch, beyond, "edge")

    def to_8_bits(self, patch: Frame) -> Pixels:
        if patch.dtype == np.uint8:
            return patch
        if self.levels is None:
            raise UserError("the image has more than 8 bits, and the model knows only 8-bit images")
        black, white = self.levels
        scaled = (patch.astype(np.float32) - black) * (255 / ((white - black) or 1))
        return np.asarray(scaled.round().clip(0, 255), np.uint8)


def why_outside(width: int, height: int, position: Position) -> str:
    """Empty for a position inside the frame."""
    if 0 <= position[0] < width and 0 <= position[1] < height:
        return ""
    return f"the position {position} is outside the {width} × {height} px frame"
