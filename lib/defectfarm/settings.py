"""The base of everything that a job file can set."""

import io
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML

from defectfarm.errors import suggestion

INLINE = object()
"""Marks a section whose keys stand beside those of its owner, as `budget` does in a simulation."""


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def sections(cls) -> dict[str, Any]:
        return {name: f.annotation for name, f in cls.model_fields.items() if INLINE in f.metadata}

    @classmethod
    def known_keys(cls) -> dict[str, FieldInfo]:
        """The keys that a user writes, with those of its inline sections."""
        found: dict[str, FieldInfo] = {}
        for name, field in cls.model_fields.items():
            if not field.exclude:
                found |= (
                    cls.sections()[name].known_keys() if INLINE in field.metadata else {name: field}
                )
        return found

    @classmethod
    def picked_from(cls, values: Mapping[str, Any]) -> Self:
        """From those of `values` that it has a key for."""
        try:
            return cls.model_validate(
                {key: values[key] for key in cls.known_keys() if key in values}
            )
        except ValidationError as error:
            raise ValueError(explain(error)) from error

    def flat(self) -> dict[str, Any]:
        """Every key's value, as a file would have it."""
        values = self.model_dump(mode="json")
        for name in self.sections():
            del values[name]
            values |= getattr(self, name).flat()
        return values

    @model_validator(mode="before")
    @classmethod
    def _fill_sections(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        keys, sections = cls.known_keys(), cls.sections()
        own = {k: v for k, v in values.items() if k in keys and k in cls.model_fields}
        others = cls.take_other_keys({k: v for k, v in values.items() if k not in keys})
        return own | others | {name: kind.picked_from(values) for name, kind in sections.items()}

    @classmethod
    def take_other_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        for key in values:
            raise unknown_key(key, cls.known_keys())
        return {}


def unknown_key(key: str, known: Iterable[str]) -> ValueError:
    return ValueError(f"unknown key {key!r}. {suggestion(str(key), set(known))}")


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
