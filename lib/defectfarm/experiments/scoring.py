"""Scores a classifier's answers on the splits that it never learns from."""

import numpy as np

from defectfarm.data.datasets import Dataset, Rows
from defectfarm.evaluation.metrics import Labels, scores

HELD_OUT = ("validation", "test")


def held_out_rows(dataset: Dataset) -> Rows:
    return np.concatenate([dataset.labelled(split) for split in HELD_OUT])


def by_split(dataset: Dataset, values: Labels) -> dict[str, Labels]:
    """Divides the last axis, which follows `held_out_rows`. Empty splits are left out."""
    parts = np.split(values, [len(dataset.labelled(HELD_OUT[0]))], axis=-1)
    return {split: part for split, part in zip(HELD_OUT, parts, strict=True) if part.size}


def held_out_scores(dataset: Dataset, guesses: Labels) -> dict[str, dict[str, float]]:
    classes = len(dataset.record.classes)
    return {
        split: scores(dataset.labels[dataset.labelled(split)], guess, classes)
        for split, guess in by_split(dataset, guesses).items()
    }


def reported_split(dataset: Dataset) -> str | None:
    return next((split for split in reversed(HELD_OUT) if len(dataset.labelled(split))), None)
