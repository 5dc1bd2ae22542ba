"""Finds the models that `evaluate` is given by name. A run's is prepared as for a promotion."""

from typing import Any

from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import NotFoundError
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.review import Policy
from defectfarm.registry.scoring import evaluate
from defectfarm.workspace.runs import Run


def evaluate_by_name(
    model: str, dataset: Dataset, split: str, against: str | None
) -> dict[str, Any]:
    """A run takes the review settings of the version that it is compared with."""
    names = [model, against] if against else [model]
    found = list(map(_version_or_run, names))
    policy = next((one.record.review.policy for one in found if isinstance(one, Bundle)), Policy())
    bundle, *rival = (one if isinstance(one, Bundle) else _prepared(one, policy) for one in found)
    return evaluate(bundle, dataset, split, *rival)


def _version_or_run(name: str) -> Bundle | Run:
    try:
        return Bundle.named(name)
    except NotFoundError:
        if name in [run.id for run in Run.all()]:
            return Run.open(name)
        raise


def _prepared(run: Run, policy: Policy) -> Bundle:
    from defectfarm.registry.promotion import prepare  # it needs torch

    return prepare(run, run.with_the_models().id, policy).bundle
