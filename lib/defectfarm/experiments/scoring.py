"""Scores a classifier's answers on the splits that it never learns from."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Labels, scores
from defectfarm.experiments.crop_choice import crop_sentence
from defectfarm.experiments.job import Job
from defectfarm.registry.trained import TrainedModel, best_unit, units_with_models
from defectfarm.workspace.runs import Run, UnitRecord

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


def promotion_sentences(run: Run) -> list[str]:
    """The scores above are means, and a promotion takes one model."""
    if (unit := best_unit(units_with_models(run))) is None:
        return []
    scores = TrainedModel.card_in(run.unit_folder(unit)).scores_text()
    return [f"A promotion takes {unit}, the best on validation data. It has {scores}."]


def choice_sentences(run: Run) -> list[str]:
    """What the learner `auto` and `crop: auto` ended with, each with an example of why."""
    units = run.finished_units()
    return [
        f"auto chose {unit.details['chose']}{share}. {unit.details['because']}"
        for unit, share in _examples(units, "chose")
    ] + [
        crop_sentence(unit.details["crop"], unit.details["crop_because"], share)
        for unit, share in _examples(units, "crop")
    ]


def _examples(units: list[UnitRecord], key: str) -> Iterator[tuple[UnitRecord, str]]:
    """One unit for each value of that detail, the commonest first, and how common it is."""
    units = [unit for unit in units if key in unit.details]
    for value, count in Counter(unit.details[key] for unit in units).most_common():
        unit = next(unit for unit in units if unit.details[key] == value)
        yield unit, f" in {count} of {len(units)} units, such as {unit.name}" * (len(units) > 1)


def chosen_preprocessing(job: Job, run: Run, dataset: Dataset) -> Preprocessing:
    """That of most of the run's units."""
    crops = (unit.details["crop"] for unit, _ in _examples(run.finished_units(), "crop"))
    return job.with_crop(next(crops, job.crop)).preprocessing(dataset)
