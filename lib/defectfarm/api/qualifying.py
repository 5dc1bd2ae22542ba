"""Judging a model, and changing which version answers and how."""

from collections.abc import Sequence
from pathlib import Path

from defectfarm import results
from defectfarm.workspace.outputs import output_path


def promote(
    run: str,
    model: str,
    unit: str | None = None,
    precision: float | None = None,
    force: bool = False,
    *,
    killers: Sequence[str] | None = None,
    escape_rate: float | None = None,
    unfamiliar_share: float | None = None,
    by: str | None = None,
    reason: str | None = None,
) -> results.ModelVersion:
    """Makes a run's best model on validation data, or `unit`, the current version of `model`.

    Without `force`, it refuses one that is shown to be worse, or that lacks a class.
    The review settings are those of `review`, and the current version's carry over.
    """
    from defectfarm.farm.head import off_the_head
    from defectfarm.registry import promotion
    from defectfarm.registry.history import Change
    from defectfarm.workspace.runs import Run

    change = Change.of("promote", by, reason, force)
    bundle, comparison = off_the_head(
        promotion.promote,
        Run.open(run),
        model,
        change,
        unit,
        precision=precision,
        killers=killers,
        escape_rate=escape_rate,
        unfamiliar_share=unfamiliar_share,
    )
    return results.ModelVersion(bundle.describe(), comparison=comparison)


def rollback(model: str, by: str | None = None, reason: str | None = None) -> results.ModelVersion:
    """Makes the version before the current one current again."""
    from defectfarm.registry import versions
    from defectfarm.registry.history import Change

    change = Change.of("rollback", by, reason)
    return results.ModelVersion(versions.rollback(model, change).describe())


def review(
    model: str,
    precision: float | None = None,
    below: float | None = None,
    *,
    killers: Sequence[str] | None = None,
    escape_rate: float | None = None,
    unfamiliar_share: float | None = None,
    by: str | None = None,
    reason: str | None = None,
) -> results.ModelVersion:
    """Changes which answers are marked for review, without retraining.

    At most `escape_rate` of each killer class's defects pass as another class.
    `unfamiliar_share` of the known defects are marked, so that new kinds are caught.
    """
    from defectfarm.registry import versions
    from defectfarm.registry.history import Change

    asked = {"precision": precision, "below": below, "killers": killers}
    asked |= {"escape_rate": escape_rate, "unfamiliar_share": unfamiliar_share}
    bundle = versions.set_review(model, asked, Change.of("review", by, reason))
    return results.ModelVersion(bundle.describe())


def retrain(model: str, *overrides: str, report: Path | str | None = None) -> results.Retrained:
    """Stores the new labels of a model's data set, trains again, and compares the two.

    It promotes nothing. Overrides are as for `run`, and `report` is as for `evaluate`.
    """
    from defectfarm.console import finishing
    from defectfarm.registry.bundles import Bundle
    from defectfarm.workspace.runs import Run

    page = output_path(report) if report else None
    run = finishing.retrain(Bundle.named(model).record, overrides)["run"]
    compared = evaluate(run, Run.open(run).record().dataset, "validation", model, page)
    promotion = f"defectfarm promote {run} --as {model.partition('@')[0]}"
    return results.Retrained(compared, run=run, to_promote=promotion)


def evaluate(
    model: str,
    dataset: str,
    split: str = "test",
    against: str | None = None,
    report: Path | str | None = None,
) -> results.Evaluation:
    """Scores a model on one split of a stored data set, or on `all`, less what it learnt from.

    `model` and `against` are each NAME, NAME@VERSION or a run's id. `report` is a page to write.
    """
    from defectfarm.data.store.datasets import Dataset
    from defectfarm.farm.head import off_the_head
    from defectfarm.registry.contenders import evaluate_by_name

    page = output_path(report) if report else None
    found = off_the_head(evaluate_by_name, model, Dataset.open(dataset), split, against)
    if page:
        from defectfarm.reports.evaluation import evaluation_report

        facts = {"Model": model, "Rival": against or "none", "Data set": found["dataset"]}
        synthetic = Dataset.open(dataset).record.synthetic
        evaluation_report(found).write(page, facts | {"Split": split}, synthetic)
    return results.Evaluation(found | ({"report": str(report)} if report else {}))
