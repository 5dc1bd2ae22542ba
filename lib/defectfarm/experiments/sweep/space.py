"""The ranges that a sweep searches."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from defectfarm.settings import Settings

Params = dict[str, Any]
"""Values by dotted key."""


def _typed(value: Any) -> Any:
    """Job files are read as text, and a choice is only plotted as a number if it is one."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"-?(0|[1-9]\d*)", value):
        return int(value)
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e-?\d{1,2})?", value):
        return float(value)
    return {"true": True, "false": False}.get(value, value)


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the lower end first")
    return ends


Choice = Annotated[bool | int | float | str | None, BeforeValidator(_typed)]
Reals = Annotated[tuple[float, float], AfterValidator(_ascending)]
Positives = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ascending)]
Integers = Annotated[tuple[int, int], AfterValidator(_ascending)]
Choices = Annotated[list[Choice], Field(min_length=1)]


class Range(Settings):
    """Exactly one of these. Both ends are included."""

    float: Reals | None = None
    log: Positives | None = None
    integer: Integers | None = None
    choice: Choices | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(value is not None for value in vars(self).values()) != 1:
            raise ValueError("give one of float, log, integer and choice")
        return self

    @property
    def ends(self) -> Sequence[Any]:
        """Every choice, or both ends."""
        return self.choice or self.integer or self.float or self.log or ()

    @property
    def every_value(self) -> Sequence[Any] | None:
        return range(self.integer[0], self.integer[1] + 1) if self.integer else self.choice

    def holds(self, value: Any) -> bool:
        if (values := self.every_value) is not None:
            return value in values
        return type(value) in (int, float) and self.ends[0] <= value <= self.ends[1]


def flat_search(search: Any, prefix: str = "") -> Any:
    """The override `search.filter.eps=...` arrives nested, and means the key `filter.eps`."""
    if not isinstance(search, dict):
        return search
    flat: dict[str, Any] = {}
    for key, value in search.items():
        if isinstance(value, dict) and all(
            isinstance(v, dict) or v is None for v in value.values()
        ):
            flat |= flat_search(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat if prefix else {key: value for key, value in flat.items() if value is not None}
