"""Scores of a good-or-defective decision. Defective is positive, and a margin above 0 says so."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from scipy.special import betaincinv

from defectfarm.evaluation.intervals import Interval, over_seeds
from defectfarm.evaluation.metrics import Flags, Floats

DetectionMeasure = Literal["auroc", "recall_at_5pct_false_alarms", "recall_at_1pct_false_alarms"]
Method = tuple[str, str]
"""An anomaly detector and an augmentation."""
METHOD = ["recogniser", "augmentation"]
"""Their columns in a table."""


def method_name(method: Method) -> str:
    detector, augmentation = method
    return f"{detector} with {'no augmentation' if augmentation == 'none' else augmentation}"


def roc(margins: Floats, defective: Flags, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """False-alarm rates and recalls as the threshold falls, for each row of `weights`."""
    order = np.argsort(-margins, kind="stable")
    ends_a_tie = np.append(np.diff(margins[order]) != 0, True)
    ordered = (np.ones(len(margins)) if weights is None else weights)[..., order]

    def rate(counted: Flags) -> Floats:
        so_far = np.cumsum(ordered * counted[order], -1, np.float64)[..., ends_a_tie]
        with np.errstate(invalid="ignore"):  # a resample may lack a class
            return np.asarray(np.insert(so_far, 0, 0, -1) / so_far[..., -1:])

    return rate(~defective), rate(defective)


def ranking_scores(
    margins: Floats, defective: Flags, weights: Floats | None = None
) -> dict[str, Floats]:
    """Those that need no threshold."""
    alarms, recalls = roc(margins, defective, weights)
    return {"auroc": np.asarray(np.trapezoid(recalls, alarms))} | {
        f"recall_at_{limit}pct_false_alarms": (recalls * (alarms <= limit / 100 + 1e-9)).max(-1)
        for limit in (5, 1)
    }


def detection_scores(margins: Floats, defective: Flags) -> dict[str, float]:
    flagged = margins > 0
    caught, alarms = int((flagged & defective).sum()), int((flagged & ~defective).sum())
    defects, good = int(defective.sum()), int((~defective).sum())
    return {name: float(value) for name, value in ranking_scores(margins, defective).items()} | {
        "precision": caught / max(caught + alarms, 1),
        "recall": caught / defects,
        "f1": 2 * caught / (caught + alarms + defects),
        "accuracy": float((flagged == defective).mean()),
        "caught": caught,
        "missed": defects - caught,
        "false_alarms": alarms,
        "passed": good - alarms,
    }


def false_alarm_share(scores: Mapping[str, float]) -> float:
    """Of the good images, from `detection_scores`."""
    return scores["false_alarms"] / (scores["false_alarms"] + scores["passed"])


def rate_interval(counts: Floats, total: int) -> Interval:
    """Clopper and Pearson's interval for the seeds' mean count, or the seeds' own where wider."""
    mean, seeds = float(np.mean(counts)), over_seeds(np.asarray(counts) / total)
    low = float(betaincinv(mean, total - mean + 1, 0.025)) if mean else 0.0
    high = float(betaincinv(mean + 1, total - mean, 0.975)) if mean < total else 1.0
    if seeds.low is not None and seeds.high is not None:
        low, high = max(0.0, min(low, seeds.low)), min(1.0, max(high, seeds.high))
    return Interval(seeds.mean, low, high)
