"""Scores a promoted model on a stored data set."""

from typing import Any

import numpy as np

from defectfarm.data.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import scores
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.predictor import Predictor

_ROWS_AT_ONCE = 1024


def evaluate(predictor: Predictor, dataset: Dataset, split: str) -> dict[str, Any]:
    rows = dataset.labelled(split)
    if not len(rows):
        raise UserError(f"{dataset.title} has no labelled images in a split named {split!r}.")
    pixels = dataset.pixels(predictor.record.preprocessing)
    parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
    answers = [answer for part in parts for answer in predictor.predict(pixels[part])]
    guesses = [answer.label for answer in answers]
    return {
        "dataset": dataset.title,
        "split": split,
        "images": len(rows),
        "metrics": scores_by_name(predictor.record, dataset, split, guesses),
        "review_share": float(np.mean([answer.review for answer in answers])),
    }


def scores_by_name(
    card: ModelCard, dataset: Dataset, split: str, guesses: list[str]
) -> dict[str, float]:
    """A class that the model does not know counts as an error."""
    truth = [card.class_of(label) for label in dataset.table.label.iloc[dataset.labelled(split)]]
    classes, codes = np.unique(truth + guesses, return_inverse=True)
    return scores(codes[: len(truth)], codes[len(truth) :], len(classes))
