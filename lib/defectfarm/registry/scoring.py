"""Scores models on stored data, never on what they learnt from."""

from typing import Any

import numpy as np
import safetensors.numpy

from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.store.lineage import overlapping
from defectfarm.errors import UserError
from defectfarm.evaluation.intervals import Interval
from defectfarm.evaluation.out_of_distribution import descriptors
from defectfarm.evaluation.scorecard import Scorecard
from defectfarm.evaluation.verdicts import Baseline, comparison
from defectfarm.registry.bundles import TRAINING_NAMES, Bundle, ModelCard
from defectfarm.registry.predictor import FAMILIAR, Prediction, Predictor
from defectfarm.wording import counted
from defectfarm.workspace.progress import with_progress

_ROWS_AT_ONCE = 1024
_A_STEP = 128


def evaluate(
    bundle: Bundle, dataset: Dataset, split: str, rival: Bundle | None = None
) -> dict[str, Any]:
    """With a rival, both are scored on the images that neither learnt from."""
    rows = unseen_rows(bundle, dataset, split)
    if rival and not len(rows := np.intersect1d(rows, unseen_rows(rival, dataset, split))):
        raise UserError(
            f"One model or the other learnt from every {split} image of {dataset.title}."
        )
    card, found = _judged(bundle, dataset, rows)
    labels = [card.classes[code] for code in card.truth]
    baseline = Baseline.of(labels, bundle.record.classes)
    scope = "labelled" if split == "all" else split
    verdict = [_headline(found, len(rows), scope), *baseline.sentences(scope)]
    if rival:
        theirs, against = _judged(rival, dataset, rows)
        leads = card.lead_over(theirs)
        found["against"] = against | {"lead": {name: vars(lead) for name, lead in leads.items()}}
        verdict.insert(0, paired_verdict(_title(bundle), _title(rival), leads["macro_f1"]))
    if unknown := sorted(set(labels) - set(bundle.record.known_classes)):
        verdict.append(f"It never learnt {', '.join(unknown)}, so those images count as errors.")
    if left_out := len(_labelled(dataset, split)) - len(rows):
        verdict.append(
            f"This leaves out {counted(left_out, 'image')} that {'a' if rival else 'the'} model "
            "learnt from, or whose wafer, group or frame has a name that it learnt from."
        )
    is_own = dataset.record.name == bundle.record.origin.dataset
    if is_own and (dataset.table.split.iloc[rows] == "validation").any():
        verdict.append(
            "Its review thresholds were set on the validation split, which flatters them."
        )
    scored = {"dataset": dataset.title, "split": split, "images": len(rows), "left_out": left_out}
    return found | scored | {"baseline": vars(baseline), "verdict": verdict}


def _judged(bundle: Bundle, dataset: Dataset, rows: Rows) -> tuple[Scorecard, dict[str, Any]]:
    answers, record = predict_rows(bundle, dataset, rows), bundle.record
    card = scorecard(record, dataset, rows, [answer.label for answer in answers])
    automatic = np.array([not answer.review for answer in answers])
    return card, {
        "model": record.name,
        "version": None if bundle.is_of_a_run else record.version,
        "metrics": card.scores(),
        "classes": card.per_class(automatic),
        "confusion": card.confusion(),
        "automatic": card.automatic(automatic),
        "review_share": float(np.mean(~automatic)),
    }


def held_out_classes(bundle: Bundle) -> dict[str, dict[str, Any]] | None:
    """Each class's figures on the evidence that the version was promoted with."""
    evidence = bundle.evidence()
    if not evidence.probabilities:
        return None
    truth = [[*evidence.classes, "another class"][code] for code in evidence.truth]
    card = Scorecard.of(truth, [label for label, _ in evidence.answers()], evidence.blocks)
    return card.per_class(~np.array(bundle.record.review.marks(evidence)))


def _title(bundle: Bundle) -> str:
    return bundle.record.name + f"@{bundle.record.version}" * (not bundle.is_of_a_run)


def _headline(found: dict[str, Any], images: int, scope: str) -> str:
    scores, automatic = found["metrics"], found["automatic"]
    text = (
        f"On {images:,} {scope} images, {found['model']} has {scores['accuracy']:.1%} accuracy and "
        f"{scores['macro_f1']:.1%} macro F1."
    )
    if automatic["precision"] is None:
        return f"{text} It marks them all for review."
    low, high = automatic["precision_interval"]
    return (
        f"{text} It handles {automatic['share']:.1%} automatically, and "
        f"{automatic['precision']:.1%} of those are right (95% interval {low:.1%} to {high:.1%})."
    )


def paired_verdict(first: str, second: str, lead: Interval) -> str:
    if lead.low is None:
        return f"One wafer or group gives no verdict on {first} against {second}."
    text = comparison(first, second, lead, "macro F1")
    return text.replace("the", "The", 1) if text.startswith("the ") else text


def _labelled(dataset: Dataset, split: str) -> Rows:
    return np.flatnonzero(dataset.labels >= 0) if split == "all" else dataset.labelled(split)


def unseen_rows(bundle: Bundle, dataset: Dataset, split: str) -> Rows:
    """The split's labelled rows, less the blocks that the model learnt from."""
    record, rows = bundle.record, _labelled(dataset, split)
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


def scorecard(card: ModelCard, dataset: Dataset, rows: Rows, answered: list[str]) -> Scorecard:
    defects = dataset.table[["label", "block"]].iloc[rows]
    return Scorecard.of([*map(card.class_of, defects.label)], answered, defects.block)
