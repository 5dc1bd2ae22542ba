"""Scores a promoted model on a stored data set, but never on what it learnt from."""

from typing import Any

import numpy as np
import safetensors.numpy

from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.overlap import overlapping
from defectfarm.errors import UserError
from defectfarm.evaluation.baseline import Baseline
from defectfarm.evaluation.metrics import scores
from defectfarm.evaluation.novelty import statistics
from defectfarm.registry.bundles import TRAINING_NAMES, Bundle, ModelCard
from defectfarm.registry.predictor import FAMILIAR, Prediction, Predictor

_ROWS_AT_ONCE = 1024


def evaluate(bundle: Bundle, dataset: Dataset, split: str) -> dict[str, Any]:
    labelled = dataset.labelled(split)
    rows = unseen_rows(bundle, dataset, split)
    answers, card = predict_rows(bundle, dataset, rows), bundle.record
    labels = dataset.table.label.iloc[rows].map(card.class_of).tolist()
    baseline = Baseline.of(labels, card.classes)
    verdict = baseline.sentences(split)
    if left_out := len(labelled) - len(rows):
        verdict.append(
            f"{left_out:,} images are left out: the model learnt from them, or from a wafer, "
            "group or frame of the same name."
        )
    return {
        "dataset": dataset.title,
        "split": split,
        "images": len(rows),
        "left_out": left_out,
        "metrics": scores_by_name(card, dataset, rows, [answer.label for answer in answers]),
        "review_share": float(np.mean([answer.review for answer in answers])),
        "baseline": vars(baseline),
        "verdict": verdict,
    }


def unseen_rows(bundle: Bundle, dataset: Dataset, split: str) -> Rows:
    """The split's labelled rows, less the blocks that the model learnt from."""
    record, rows = bundle.record, dataset.labelled(split)
    if not len(rows):
        raise UserError(f"{dataset.title} has no labelled images in a split named {split!r}.")
    if TRAINING_NAMES not in record.checksums:
        _check_matches_no_training_crop(bundle, dataset)
        return rows
    unseen = rows[~overlapping(dataset, bundle.read(TRAINING_NAMES))[rows]]
    if not len(unseen):
        raise UserError(
            f"All {len(rows):,} {split} images of {dataset.title} are left out: {record.name} "
            "learnt from them, or from a wafer, group or frame of the same name."
        )
    return unseen


def _check_matches_no_training_crop(bundle: Bundle, dataset: Dataset) -> None:
    """A bundle of format 1 whose data set is gone knows only a sample of its training crops."""
    record = bundle.record
    known = {crop.tobytes() for crop in safetensors.numpy.load(bundle.read(FAMILIAR))["statistics"]}
    pixels = dataset.pixels(record.preprocessing)
    parts = np.array_split(pixels, 1 + len(pixels) // _ROWS_AT_ONCE)
    if any(crop.tobytes() in known for part in parts for crop in statistics(part)):
        raise UserError(
            f"{dataset.title} has images that version {record.version} of {record.name} learnt "
            f"from. To tell which, import its data set again as {record.origin.dataset!r}."
        )


def predict_rows(bundle: Bundle, dataset: Dataset, rows: Rows) -> list[Prediction]:
    predictor, pixels = Predictor.open(bundle), dataset.pixels(bundle.record.preprocessing)
    parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
    return [answer for part in parts for answer in predictor.predict(pixels[part])]


def scores_by_name(
    card: ModelCard, dataset: Dataset, rows: Rows, guesses: list[str]
) -> dict[str, float]:
    """A class that the model does not know counts as an error."""
    truth = [card.class_of(label) for label in dataset.table.label.iloc[rows]]
    classes, codes = np.unique(truth + guesses, return_inverse=True)
    return scores(codes[: len(truth)], codes[len(truth) :], len(classes))
