"""What every annotation format comes down to: frames, and the marks that people drew on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from defectfarm.errors import UserError
from defectfarm.settings import explain


class Mark(NamedTuple):
    """The centre and the size of the box around a shape."""

    label: str
    x: float
    y: float
    width: float
    height: float

    @classmethod
    def around(cls, label: str, corners: Sequence[float]) -> "Mark":
        """`corners` is x, y, x, y and so on."""
        if not corners or len(corners) % 2 or not all(map(isfinite, corners)):
            raise ValueError("a shape needs pairs of finite coordinates")
        xs, ys = corners[::2], corners[1::2]
        left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
        return cls(label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top)


@dataclass(slots=True)
class AnnotatedFrame:
    name: str
    """Its image, as the annotation names it."""
    size: tuple[float, float] = (0, 0)
    """In the marks' units, or zero if the annotation does not say."""
    marks: list[Mark] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    """Labels of the whole frame."""
    split: str = ""
    is_done: bool = True
    """Whether somebody has looked at it, so that having no marks means having no defect."""
    problem: str = ""
    file: str = ""
    image: str = ""
    """The file that was found for it."""


SHARES = (1.0, 1.0)
"""The size of a frame whose marks are shares of its width and height."""


class Lenient(BaseModel):
    """Exports have many more keys, and write ids as numbers or as text."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


def parsed[T](kind: TypeAdapter[T], text: str) -> T:
    try:
        return kind.validate_json(text)
    except ValidationError as error:
        raise UserError(explain(error)[:300]) from error
