"""The one score by which a run is listed."""

from collections.abc import Mapping
from typing import Any


def headline(job: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """`score`, with its `measure` and `split`. All are None for a run that has none."""
    measure, split, scores = job.get("measure"), metrics.get("split", "test"), metrics
    if arms := metrics.get("arms"):
        scores = arms[metrics.get("best", next(iter(arms)))]
    elif methods := metrics.get("methods"):
        scores = methods[metrics.get("best", 0)]
    elif "trials" in metrics:
        scores, split = metrics.get("best", {}), "validation"
        measure = next((key for key in scores if key not in ("number", *job["search"])), None)
    if not measure or scores.get(measure) is None:
        return dict.fromkeys(("score", "measure", "split"))
    return {"score": scores[measure], "measure": measure, "split": split}
