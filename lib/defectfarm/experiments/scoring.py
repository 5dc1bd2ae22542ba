"""Scores a classifier's answers on the splits that it never learns from."""

from collections import Counter

import numpy as np

from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Labels, scores
from defectfarm.workspace.runs import Run

HELD_OUT = ("validation", "test")


def held_out_rows(dataset: Dataset) -> Rows:
    return np.concatenate([dataset.labelled(split) for split in HELD_OUT])


def by_split(dataset: Dataset, values: Labels) -> dict[str, Labels]:
    """Divides the last axis, which follows `held_out_rows`. Empty splits are left out."""
    parts = np.split(values, [len(dataset.labelled(HELD_OUT[0]))], axis=-1)
    return {split: part for split, part in zip(HELD_OUT, parts, strict=True) if part.size}


def held_out_scores(dataset: Dataset, predictions: Labels) -> dict[str, dict[str, float]]:
    classes = len(dataset.record.classes)
    return {
        split: scores(dataset.labels[dataset.labelled(split)], predicted, classes)
        for split, predicted in by_split(dataset, predictions).items()
    }


def reported_split(dataset: Dataset) -> str | None:
    return next((split for split in reversed(HELD_OUT) if len(dataset.labelled(split))), None)


def check_has_two_classes(dataset: Dataset) -> None:
    """With one, every answer would be the same, and would seem right."""
    [first, *others] = dataset.table.label.iloc[dataset.labelled("train")].unique()
    if not others:
        raise UserError(
            f"The train split of {dataset.title} has only the class {first!r}, and a classifier "
            "needs two. Check the labels with `defectfarm datasets show`. To learn from good "
            "images alone, run `compare` with real_defects=0."
        )


def choice_sentences(run: Run) -> list[str]:
    """What the learner `auto` ended with, and an example of why."""
    units = [unit for unit in run.finished_units() if "chose" in unit.details]
    sentences = []
    for name, count in Counter(unit.details["chose"] for unit in units).most_common():
        unit = next(unit for unit in units if unit.details["chose"] == name)
        share = f" in {count} of {len(units)} units, such as {unit.name}" * (len(units) > 1)
        sentences.append(f"auto chose {name}{share}. {unit.details['because']}")
    return sentences
