"""The kinds of job that do work themselves. Add one with a line here."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from defectfarm.errors import UserError, suggestion
from defectfarm.experiments.cluster import ClusterJob
from defectfarm.experiments.compare.job import CompareJob
from defectfarm.experiments.distil import DistilJob
from defectfarm.experiments.job import Job
from defectfarm.experiments.simulate.job import SimulateJob
from defectfarm.experiments.synthesize.job import SynthesizeJob
from defectfarm.experiments.train import TrainJob
from defectfarm.settings import explain

WORKING_KINDS: dict[str, type[Job]] = {
    "train": TrainJob,
    "distil": DistilJob,
    "simulate": SimulateJob,
    "synthesize": SynthesizeJob,
    "compare": CompareJob,
    "cluster": ClusterJob,
}


def validated(
    values: Mapping[str, Any],
    kinds: Mapping[str, type[Job]] = WORKING_KINDS,
    other_keys: Collection[str] = (),
) -> Job:
    """`other_keys` are also suggested for a key that is misspelt."""
    kind = str(values.get("kind", ""))
    if kind not in kinds:
        raise UserError(f"The job's kind is {kind!r}. {suggestion(kind, kinds)}")
    try:
        return kinds[kind].model_validate(values, context=other_keys)
    except ValidationError as error:
        raise UserError(f"The job is not valid: {explain(error)}") from error
