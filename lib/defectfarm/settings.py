"""The base of everything that a job file can set."""

import io
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)
from ruamel.yaml import YAML

from defectfarm.errors import suggestion


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}")
        return values


def _as_list(names: Any) -> Any:
    names = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(map(str, names))) if isinstance(names, list) else names


AS_LIST = BeforeValidator(_as_list)
"""Reads `a` and `a,b` as lists, and drops repeats."""

Names = Annotated[list[str], AS_LIST]


def one_of(names: Collection[str], what: str) -> AfterValidator:
    """For a field that names an entry of a catalogue."""

    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"unknown {what} {name!r}. {suggestion(name, names)}")
        return name

    return AfterValidator(check)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, section by section."""
    result = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_sections else value
    return result


def explain(error: ValidationError, section: str = "") -> str:
    """One line that names each wrong field and its cause."""
    causes: dict[str, list[str]] = {}
    for fault in error.errors():
        # Pydantic adds a step for each type that a union tried.
        steps = [str(s) for s in fault["loc"] if re.fullmatch(r"(?!constrained-)[\w.-]+", str(s))]
        key = ".".join(filter(None, [section, *steps]))
        causes.setdefault(key, []).append(fault["msg"].removeprefix("Value error, "))
    return "; ".join(
        f"{key}: {', or '.join(texts)}".removeprefix(": ") for key, texts in causes.items()
    )


def with_value(values: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy in which the dotted `key` is set."""
    head, _, rest = key.partition(".")
    if rest:
        section = values.get(head)
        value = with_value(section if isinstance(section, Mapping) else {}, rest, value)
    return {**values, head: value}


def value_at(values: Any, key: str) -> Any:
    for step in key.split("."):
        values = values.get(step) if isinstance(values, dict) else None
    return values


def differences(before: Any, after: Any, key: str = "") -> list[str]:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [] if before == after else [f"{key} was {before} and is now {after}"]
    return [
        change
        for name in before | after
        for change in differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    ]


def to_yaml(values: Mapping[str, Any]) -> bytes:
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(values, file := io.BytesIO())
    return file.getvalue()
