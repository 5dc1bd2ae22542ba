"""The margin of a frame that no model sees, such as a burnt-in header."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from defectfarm.data.images import Frame
from defectfarm.errors import UserError

type BorderChoice = int | str | Mapping[str, int] | Sequence[str] | None
"""One width for all sides, widths by side, or options such as `bottom=120`."""

_SIDES = ("top", "bottom", "left", "right")
_NEARLY_SQUARE = 0.02


@dataclass(frozen=True)
class Border:
    """In pixels of the upright frame."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    @classmethod
    def of(cls, choice: BorderChoice) -> Self | None:
        """A side that is named overrides the width for all sides."""
        if choice is None:
            return None
        if isinstance(choice, Mapping):
            choice = [f"{side}={width}" for side, width in choice.items()]
        widths: dict[str, int] = {}
        options = (
            [choice] if isinstance(choice, str) or not isinstance(choice, Sequence) else choice
        )
        for option in map(str, options):
            side, _, width = (part.strip().lower() for part in option.rpartition("="))
            if side not in ("", *_SIDES) or not (width.isdecimal() and len(width) < 7):
                raise UserError(
                    f"--border {option!r} is not a number of pixels for all sides, or for top, "
                    "bottom, left or right, as in --border bottom=120."
                )
            if widths.setdefault(side, int(width)) != int(width):
                raise UserError(f"--border gives two widths for {side or 'all sides'}.")
        return cls(**{side: widths.get(side, widths.get("", 0)) for side in _SIDES})

    def __bool__(self) -> bool:
        return bool(self.top or self.bottom or self.left or self.right)

    def __str__(self) -> str:
        return ", ".join(f"{side}={width}" for side, width in vars(self).items() if width) or "none"

    def inside(self, frame: Frame) -> Frame:
        height, width = frame.shape[:2]
        rows, columns = max(height - self.bottom, 0), max(width - self.right, 0)
        return frame[self.top : rows, self.left : columns]

    def size_inside(self, width: int, height: int) -> tuple[int, int]:
        return width - self.left - self.right, height - self.top - self.bottom

    def scaled(self, size: Sequence[int], to: Sequence[int]) -> "Border":
        """For a view of another width and height. A pixel that it partly covers is hidden."""
        across = {s: math.ceil(getattr(self, s) * to[0] / size[0]) for s in ("left", "right")}
        down = {s: math.ceil(getattr(self, s) * to[1] / size[1]) for s in ("top", "bottom")}
        return Border(**across, **down)

    def centre(self, width: int, height: int, crop: int = 0) -> tuple[int, int]:
        """Where a defect without a position is taken to be.

        A header that is drawn over the picture does not move the defect from the frame's centre.
        One that is added beside the picture does, and shows in that only the rest is square.
        """
        inner, own = self.size_inside(width, height), (width // 2, height // 2)
        is_added = abs(inner[0] - inner[1]) < min(abs(width - height), _NEARLY_SQUARE * width)
        if is_added or max(inner) <= crop or self.why_unusable(width, height, own):
            return self.left + inner[0] // 2, self.top + inner[1] // 2
        return own

    def why_unusable(self, width: int, height: int, position: tuple[int, int] | None) -> str:
        """Empty if some of the frame is left, and any position lies in that part."""
        if min(self.size_inside(width, height)) <= 0:
            return f"the border ({self}) leaves nothing of the {width} × {height} px frame"
        if position is None:
            return ""
        x, y = position
        if self.left <= x < width - self.right and self.top <= y < height - self.bottom:
            return ""
        if 0 <= x < width and 0 <= y < height:
            return f"the position {position} is in the border ({self}), which no model sees"
        return f"the position {position} is outside the {width} × {height} px frame"


NO_BORDER = Border()
