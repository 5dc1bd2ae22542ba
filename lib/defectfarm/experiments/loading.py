"""Reads a job from its file and its `key=value` overrides."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from defectfarm.errors import LimitError, UserError
from defectfarm.experiments.job import Job
from defectfarm.experiments.kinds import WORKING_KINDS, validated
from defectfarm.experiments.sweep.job import SweepJob
from defectfarm.settings import merged, with_value
from defectfarm.shipped import shipped_jobs

KINDS: dict[str, type[Job]] = {**WORKING_KINDS, "sweep": SweepJob}
_MAX_BYTES = 2**18


def load_job(
    source: Path | str | Mapping[str, Any],
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] = {},
) -> Job:
    return validated(job_values(source, overrides, settings), KINDS)


def job_values(
    source: Path | str | Mapping[str, Any],
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """The keys as they were given. A section in `settings` changes only the keys that it names."""
    values = dict(source) if isinstance(source, Mapping) else _read(Path(source).expanduser())
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"{override!r} is not an override. Write it as key=value.")
        values = with_value(values, key, _parse(text, override))
    for key, value in settings.items():
        values = merged(values, with_value({}, key, value))
    return values


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file() and (shipped := shipped_jobs().get(path.stem)):
        if str(path) != path.stem:
            raise UserError(
                f"{path} does not exist. `defectfarm run {path.stem}` runs the shipped job, and "
                "`defectfarm jobs --out jobs` copies it to edit."
            )
        path = shipped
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
