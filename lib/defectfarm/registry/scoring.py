"""Scores promoted models on stored data, never on what they learnt from, and gates promotion."""

from typing import Any

import numpy as np
import safetensors.numpy

from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.store.lineage import overlapping
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import scores
from defectfarm.evaluation.novelty import descriptors
from defectfarm.evaluation.verdicts import Baseline
from defectfarm.registry.bundles import TRAINING_NAMES, Bundle, BundleRecord, ModelCard
from defectfarm.registry.predictor import FAMILIAR, Prediction, Predictor
from defectfarm.workspace.progress import with_progress

_ROWS_AT_ONCE = 1024
_A_STEP = 128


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
    for view in (view for view in record.views if view not in dataset.record.views):
        raise UserError(f"{record.name} needs the view {view!r}, which {dataset.title} lacks.")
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
    found = (descriptors(record.preprocessing.by_view(part), None)["statistics"] for part in parts)
    if any(crop.tobytes() in known for part in found for crop in part):
        raise UserError(
            f"{dataset.title} has images that version {record.version} of {record.name} learnt "
            f"from. To tell which, import its data set again as {record.origin.dataset!r}."
        )


def predict_rows(bundle: Bundle, dataset: Dataset, rows: Rows) -> list[Prediction]:
    predictor, cut = Predictor.open(bundle), bundle.record.preprocessing
    parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
    decoded = (dataset.pixels_of(cut, part) for part in parts)
    steps = (s for pixels in decoded for s in np.array_split(pixels, 1 + len(pixels) // _A_STEP))
    answers = with_progress(map(predictor.predict, steps), len(rows), "scored", len)
    return [answer for step in answers for answer in step]


def scores_by_name(
    card: ModelCard, dataset: Dataset, rows: Rows, predictions: list[str]
) -> dict[str, float]:
    """A class that the model does not know counts as an error."""
    truth = [card.class_of(label) for label in dataset.table.label.iloc[rows]]
    classes, codes = np.unique(truth + predictions, return_inverse=True)
    return scores(codes[: len(truth)], codes[len(truth) :], len(classes))


_MEASURE = "macro_f1"


class RefusedError(UserError):
    """The current version stays."""


def check_is_no_worse(
    candidate: BundleRecord, predictions: dict[int, str], current: Bundle, dataset: Dataset
) -> None:
    """Both are scored on the candidate's validation images that neither learnt from.

    `predictions` are the candidate's, by row.
    """

    def refuse(cause: str) -> RefusedError:
        return RefusedError(
            f"Not promoted: {cause}. Version {current.record.version} stays; "
            "`defectfarm promote --force` overrides this."
        )

    if lacking := sorted(set(current.record.known_classes) - set(candidate.known_classes)):
        raise refuse(f"the candidate has not learnt {', '.join(map(repr, lacking))}")
    if len({candidate.class_of(name) for name in dataset.table.label[list(predictions)]}) < 2:
        raise refuse("there are no unseen validation labels to compare the two on")
    try:
        rows = unseen_rows(current, dataset, "validation")
        theirs = [answer.label for answer in predict_rows(current, dataset, rows)]
    except UserError as error:
        cause = str(error).removesuffix(".")
        raise refuse(f"the current version cannot be scored on these images ({cause})") from error
    new = scores_by_name(candidate, dataset, rows, [predictions[row] for row in rows])[_MEASURE]
    old = scores_by_name(current.record, dataset, rows, theirs)[_MEASURE]
    if new < old:
        raise refuse(
            f"its macro F1 is {new:.4f} against {old:.4f}, on the {len(rows):,} validation "
            f"images of {dataset.title}"
            + f" that neither learnt from ({len(predictions) - len(rows):,} are left out)"
            * (len(rows) < len(predictions))
        )
