"""Reads a job from its file and its `key=value` overrides. Add a kind with one line here."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from defectfarm.errors import LimitError, UserError, suggestion
from defectfarm.experiments.cluster import ClusterJob
from defectfarm.experiments.compare import CompareJob
from defectfarm.experiments.job import Job
from defectfarm.experiments.simulate import SimulateJob
from defectfarm.experiments.synthesize import SynthesizeJob
from defectfarm.experiments.train import TrainJob
from defectfarm.settings import explain

KINDS: dict[str, type[Job]] = {
    "train": TrainJob,
    "simulate": SimulateJob,
    "synthesize": SynthesizeJob,
    "compare": CompareJob,
    "cluster": ClusterJob,
}
_MAX_BYTES = 2**18


def load_job(source: Path | str | Mapping[str, Any], overrides: Sequence[str] = ()) -> Job:
    values = dict(source) if isinstance(source, Mapping) else _read(Path(source).expanduser())
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"{override!r} is not an override. Write it as key=value.")
        values = with_value(values, key, _parse(text, override))
    kind = str(values.get("kind", ""))
    if kind not in KINDS:
        raise UserError(f"The job's kind is {kind!r}. {suggestion(kind, KINDS)}")
    try:
        return KINDS[kind].model_validate(values)
    except ValidationError as error:
        raise UserError(f"The job is not valid: {explain(error)}") from error


def with_value(values: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy in which the dotted `key` is set."""
    head, _, rest = key.partition(".")
    if rest:
        section = values.get(head)
        value = with_value(section if isinstance(section, Mapping) else {}, rest, value)
    return {**values, head: value}


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise LimitError(f"{path} is too large for a job file.")
        values = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"Cannot read the job file {path}: {error.strerror}.") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a job file: it should hold lines of `key: value`.")
    return values


def _parse(text: str | bytes, where: str) -> Any:
    """Scalars stay text for the job's fields to read, so the data set `007` is not the number 7."""
    try:
        return _with_nulls(YAML(typ="base").load(text))
    except (YAMLError, RecursionError) as error:
        raise UserError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    return None if value in ("null", "~", "") else value


def to_yaml(values: Mapping[str, Any]) -> bytes:
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(values, file := io.BytesIO())
    return file.getvalue()
