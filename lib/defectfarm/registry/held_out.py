"""Gathers the answers on which a model is calibrated and its review threshold is set."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from defectfarm.data.store.datasets import Dataset, Rows, shuffled
from defectfarm.evaluation.calibration import fit_temperature, softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.novelty import (
    FEWEST_HELD_OUT,
    SUSPECT_SHARE,
    ClassGaussians,
    Novelty,
    limit_for,
)
from defectfarm.evaluation.out_of_distribution import Descriptors, richest
from defectfarm.models.classifiers.transfer import Frozen
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.evidence import Evidence
from defectfarm.registry.trained import TrainedModel
from defectfarm.training.crops import LazyCrops
from defectfarm.training.inputs import FitInputs
from defectfarm.workspace.runs import RunRecord

_FOLDS = 5
_FEWEST_LABELS, _MOST_LABELS = 50, 5000
_AMPLE_BLOCKS = 1000


class HeldOut(NamedTuple):
    rows: Rows
    logits: Floats
    unfamiliar: list[bool]
    descriptors: Descriptors | None = None


def out_of_fold(model: TrainedModel, dataset: Dataset, run: RunRecord) -> HeldOut | None:
    """Answers to the train labels that no query picked, where they can add to the evidence.

    Only a frozen backbone's head gives them. A network that is trained again is another network.
    """
    classifier, blocks = model.classifier, dataset.table.block.to_numpy()
    # Synthetic defects come from every fold, and a simulation has bought its labels by query.
    has_synthetic = run.inputs or run.job.get("top_up")
    if not isinstance(classifier, Frozen) or run.kind != "train" or has_synthetic:
        return None
    rows = np.sort(shuffled(dataset.labelled("train"), 0)[:_MOST_LABELS])
    is_imported = np.isin(rows, _imported_labels(dataset))
    if (
        is_imported.sum() < _FEWEST_LABELS
        or len(np.unique(blocks[rows[is_imported]])) < _FOLDS
        or len(np.unique(blocks[dataset.labelled("validation")])) >= _AMPLE_BLOCKS
    ):
        return None
    names, places = np.unique(blocks[rows], return_inverse=True)
    folds = shuffled(np.arange(len(names)), 0)[places] % _FOLDS
    crops, every = LazyCrops(dataset, model.card.preprocessing, rows), np.arange(len(rows))
    logits = classifier.cross_validate(FitInputs(crops, every, dataset.labels[rows]), folds)
    return HeldOut(rows[is_imported], logits[is_imported], [False] * int(is_imported.sum()))


def _imported_labels(dataset: Dataset) -> Rows:
    """The train labels from before its campaign, whose queries are no random sample."""
    if dataset.record.labelled_until:
        earlier = [other for other in dataset.versions() if not other.labelled_until]
        dataset = Dataset(dataset.folder, earlier[-1])
    return dataset.labelled("train")


def calibrate(
    card: ModelCard, dataset: Dataset, validation: HeldOut | None, folded: HeldOut | None
) -> tuple[float, Evidence]:
    """The temperature, and the answers as it scales them."""
    if not (parts := [part for part in (validation, folded) if part]):
        return 1.0, Evidence(classes=card.classes)
    defects = dataset.table.iloc[np.concatenate([part.rows for part in parts])]
    logits = np.concatenate([part.logits for part in parts])
    truth = pd.Index(card.classes).get_indexer([card.class_of(name) for name in defects.label])
    if len(set(truth) - {-1}) < 2:  # good images alone say nothing of misses
        return 1.0, Evidence(classes=card.classes)
    temperature = fit_temperature(logits[truth >= 0], truth[truth >= 0])
    probabilities = softmax(logits, temperature)
    return temperature, Evidence(
        confidence=probabilities.max(1).tolist(),
        right=(logits.argmax(1) == truth).tolist(),
        unfamiliar=[flag for part in parts for flag in part.unfamiliar],
        blocks=defects.block.tolist(),
        out_of_fold=len(folded.rows) if folded else 0,
        classes=card.classes,
        probabilities=probabilities.tolist(),
        truth=truth.tolist(),
    )


def describe_the_usual(
    evidence: Evidence, validation: Descriptors, gaussians: ClassGaussians | None
) -> Novelty | None:
    """Adds to the evidence what alarms compare a lot with, and gives the scale of novelty."""
    embeddings = richest(validation)
    if len(evidence.right) < FEWEST_HELD_OUT or len(embeddings) < FEWEST_HELD_OUT:
        return None
    evidence.brightness, evidence.detail = validation["light"].T.tolist()
    if gaussians is None:
        return None
    probabilities = np.array(evidence.probabilities[: len(embeddings)])
    novelty = Novelty.fit(gaussians, embeddings, probabilities)
    evidence.novelty = novelty.scores(embeddings, probabilities, np.inf)[0]
    signatures = novelty.scores(embeddings, probabilities, suspect_above(evidence) or 0)[1]
    evidence.signatures = {row: text for row, text in enumerate(signatures) if text}
    return novelty


def suspect_above(evidence: Evidence) -> float | None:
    return limit_for(evidence.novelty, SUSPECT_SHARE)
