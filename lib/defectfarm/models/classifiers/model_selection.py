"""Compares two learners on held-out parts of the labels in hand."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.classifier import Classifier
from defectfarm.training.context import TrainContext
from defectfarm.training.inputs import FitInputs

_FOLDS = 3
FEWEST_LABELS = 2 * _FOLDS
_MOST_LABELS = 600
_ENOUGH_HELD_OUT = 80
_STEPS = 200
_EPOCHS = 100
"""A network needs this many to learn from queries, which lie between its classes."""
_POOL_SAMPLE = 300
_A_BAND = 10
_TOO_FEW_TO_WEIGH = 50


class TrialOutcome(NamedTuple):
    first: float
    second: float
    """Each one's estimated accuracy."""
    errors: float
    """The second's lead, in standard errors."""


def compare(
    rivals: Callable[[int], tuple[Classifier, Classifier]], inputs: FitInputs, context: TrainContext
) -> TrialOutcome:
    """`rivals` makes the two afresh, to train for a number of epochs."""
    random = np.random.default_rng(inputs.seed)
    order = random.permutation(len(inputs.rows))[:_MOST_LABELS]
    order = order[np.argsort(inputs.labels[order], kind="stable")]
    is_weighed = _TOO_FEW_TO_WEIGH < len(inputs.rows) < len(inputs.unlabelled)
    pool = random.permutation(inputs.unlabelled)[: _POOL_SAMPLE * is_weighed]
    if context.world_size > 1:
        for rival in rivals(_EPOCHS):
            rival.share_out(inputs.crops, np.concatenate([inputs.rows[order], pool]), context)
    alone = TrainContext(context.device, progress=context.progress, batcher=context.batcher)
    rights, weights = [], []
    for fold in range(min(_FOLDS, math.ceil(_ENOUGH_HELD_OUT * _FOLDS / len(order)))):
        context.progress(f"choosing a learner from {len(inputs.rows)} labels", None)
        held, kept = order[fold::_FOLDS], np.delete(order, slice(fold, None, _FOLDS))
        epochs = max(_EPOCHS, round(_STEPS / math.ceil(len(kept) / 32)))
        part = FitInputs(inputs.crops, inputs.rows[kept], inputs.labels[kept], inputs.seed)
        found = [_score(rival, part, inputs.rows[held], pool, alone) for rival in rivals(epochs)]
        rights.append([predictions == inputs.labels[held] for predictions, _ in found])
        weights.append([shares for _, shares in found])
    right, weight = np.concatenate(rights, 1), np.concatenate(weights, 1)
    weight /= weight.sum(1, keepdims=True)
    first, second = scores = (weight * right).sum(1)
    spread = np.linalg.norm(np.diff(weight * (right - scores[:, None]), axis=0))
    return TrialOutcome(
        float(first), float(second), float((second - first) / max(spread, weight.min()))
    )


def _score(
    rival: Classifier, inputs: FitInputs, held: Rows, pool: Rows, context: TrainContext
) -> tuple[Rows, Floats]:
    """Its predictions, and how much of the pool each held-out image stands for.

    Queries are one learner's hardest images, and counted alike they would always favour the other.
    """
    rival.fit(inputs, context)
    chances = softmax(rival.predict(inputs.crops, np.concatenate([held, pool]), rival.precision))
    own, others = np.split(chances.max(1), [len(held)])
    # Bands of confidence, each with as many held-out images.
    edges = np.quantile(own, np.linspace(0, 1, 1 + len(held) // _A_BAND)[1:-1])
    bands, in_pool = (
        edges.searchsorted(own),
        np.bincount(edges.searchsorted(others), minlength=len(edges) + 1),
    )
    shares = in_pool[bands] / np.bincount(bands)[bands] if len(pool) else np.ones(len(held))
    return chances[: len(held)].argmax(1), shares + 1e-9
