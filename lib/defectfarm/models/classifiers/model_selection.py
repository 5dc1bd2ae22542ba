"""Compares two learners on held-out parts of the labels in hand."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.classifier import Classifier
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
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
    standard_error: float = 0


type Rival = tuple[Classifier, Crops]


def compare(
    rivals: Callable[[int], tuple[Rival, Rival]],
    inputs: FitInputs,
    context: TrainContext,
    enough_held_out: int = _ENOUGH_HELD_OUT,
) -> TrialOutcome:
    """`rivals` makes the two afresh, to train for a number of epochs, each on its own crops."""
    random = np.random.default_rng(inputs.seed)
    order = random.permutation(len(inputs.rows))[:_MOST_LABELS]
    order = order[np.argsort(inputs.labels[order], kind="stable")]
    is_weighed = _TOO_FEW_TO_WEIGH < len(inputs.rows) < len(inputs.unlabelled)
    pool = random.permutation(inputs.unlabelled)[: _POOL_SAMPLE * is_weighed]
    if context.world_size > 1:
        for model, crops in rivals(_EPOCHS):
            model.share_out(crops, np.concatenate([inputs.rows[order], pool]), context)

    def on_progress(done: int, total: int) -> None:
        context.stage_progress(f"a trial on {len(order)} labels", done / total)

    rights, weights = [], []
    for fold in range(min(_FOLDS, math.ceil(enough_held_out * _FOLDS / len(order)))):
        on_progress(0, 1)
        held, kept = order[fold::_FOLDS], np.delete(order, slice(fold, None, _FOLDS))
        epochs = max(_EPOCHS, round(_STEPS / math.ceil(len(kept) / 32)))
        part = FitInputs(
            inputs.crops, inputs.rows[kept], inputs.labels[kept], inputs.seed, None, on_progress
        )
        score = partial(
            _score, inputs=part, held=inputs.rows[held], pool=pool, context=context.alone()
        )
        found = context.map(score, rivals(epochs))
        rights.append([predictions == inputs.labels[held] for predictions, _ in found])
        weights.append([shares for _, shares in found])
    right, weight = np.concatenate(rights, 1), np.concatenate(weights, 1)
    weight /= weight.sum(1, keepdims=True)
    first, second = scores = (weight * right).sum(1)
    spread = np.linalg.norm(np.diff(weight * (right - scores[:, None]), axis=0))
    error = float(max(spread, weight.min()))
    return TrialOutcome(float(first), float(second), float(second - first) / error, error)


def _score(
    rival: Rival, inputs: FitInputs, held: Rows, pool: Rows, context: TrainContext
) -> tuple[Rows, Floats]:
    """Its predictions, and how much of the pool each held-out image stands for.

    Queries are one learner's hardest images, and counted alike they would always favour the other.
    """
    model, crops = rival
    model.fit(replace(inputs, crops=crops), context)
    chances = softmax(model.predict(crops, np.concatenate([held, pool]), model.precision))
    own, others = np.split(chances.max(1), [len(held)])
    # Bands of confidence, each with as many held-out images.
    edges = np.quantile(own, np.linspace(0, 1, 1 + len(held) // _A_BAND)[1:-1])
    bands, in_pool = (
        edges.searchsorted(own),
        np.bincount(edges.searchsorted(others), minlength=len(edges) + 1),
    )
    shares = in_pool[bands] / np.bincount(bands)[bands] if len(pool) else np.ones(len(held))
    return chances[: len(held)].argmax(1), shares + 1e-9
