"""Classification scores, computed from counts so that a bootstrap can take thousands at once."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Measure = Literal["accuracy", "macro_f1", "weighted_f1"]


def class_counts(truth: Labels, predicted: Labels, groups: Labels, classes: int) -> Floats:
    """Groups × classes × (right, answered, actual). `groups` are numbered from 0."""
    size = (groups.max() + 1) * classes
    as_truth, as_predicted = groups * classes + truth, groups * classes + predicted
    cells = as_truth[truth == predicted], as_predicted, as_truth
    counts = np.stack([np.bincount(cell, minlength=size) for cell in cells], -1)
    return counts.reshape(-1, classes, 3).astype(np.float32)


def scores_from_counts(counts: Floats) -> dict[str, Floats]:
    """Macro averages leave out a class that is neither present nor predicted."""
    right, answered, actual = np.moveaxis(counts.astype(np.float64), -1, 0)
    per_class = {
        "precision": right / answered.clip(1),
        "recall": right / actual.clip(1),
        "f1": 2 * right / (answered + actual).clip(1),
    }
    result = {"accuracy": right.sum(-1) / actual.sum(-1)}
    for average, weights in (("macro", answered + actual > 0), ("weighted", actual)):
        for name, values in per_class.items():
            result[f"{average}_{name}"] = (values * weights).sum(-1) / weights.sum(-1)
    return result


def scores(truth: Labels, predicted: Labels, classes: int) -> dict[str, float]:
    counts = class_counts(truth, predicted, np.zeros_like(truth), classes)[0]
    return {name: float(value) for name, value in scores_from_counts(counts).items()}


def confusion(truth: Labels, predicted: Labels, classes: int) -> NDArray[np.int64]:
    """Rows are the true classes."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


SCORE_NAMES = tuple(scores(np.zeros(1, np.int64), np.zeros(1, np.int64), 1))
