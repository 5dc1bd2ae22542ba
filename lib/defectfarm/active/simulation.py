"""Runs the loop against labels that are already known, and records every round."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from defectfarm.active.loop import ActiveLearner
from defectfarm.data.store.datasets import Rows, shuffled
from defectfarm.evaluation.metrics import Labels
from defectfarm.training.context import StateDict, TrainContext


@dataclass
class History:
    rounds: list[dict[str, Any]]
    """`labels`, `seconds`, `model`, `stop`, and `guesses`: the predictions for watched rows."""
    queries: list[tuple[int, int, str, bool]]
    """Round; row; `start`, `kept`, `refilled` or `dropped`; whether the strategy asked for it."""


def simulate(
    learner: ActiveLearner,
    model: str,
    oracle: Labels,
    watched: Rows,
    context: TrainContext,
    on_round: Callable[[History], None],
    stops: bool = False,
) -> History:
    """`model` is the learner's name, and `oracle` has every row's label.

    The model's answers for `watched` steer nothing.
    """
    began = time.perf_counter()
    if saved := context.restore():
        learner.load_state(saved["loop"])
        history = History(saved["rounds"], saved["queries"])
        began -= saved["seconds"]
    else:
        first = _first_rows(learner, oracle, context)
        learner.add(first, oracle[first])
        history = History([], [(0, row, "start", False) for row in first.tolist()])

    def state() -> StateDict:
        return {"loop": learner.state(), "seconds": time.perf_counter() - began, **vars(history)}

    def on_progress(done: int, total: int) -> None:
        share = min(
            1,
            (learner.rounds_done + done / total)
            / learner.config.expected_rounds(len(learner.pool)),
        )
        context.progress(f"{len(learner.rows)} labels, step {done} of {total}", share)
        context.save_if_due(state)

    while True:
        learner.fit(context, on_progress)
        predictions = torch.from_numpy(learner.model.predict(learner.crops, watched).argmax(1))
        seconds = time.perf_counter() - began
        done = {"labels": len(learner.rows), "seconds": seconds, "guesses": predictions}
        name = learner.model.outcome(model)[0]
        history.rounds.append(done | {"model": name, "stop": learner.should_stop})
        on_round(history)
        if (stops and learner.should_stop) or (batch := learner.next_batch()) is None:
            return history
        learner.add(batch.rows, oracle[batch.rows])
        asked = set(batch.asked.tolist())
        for outcome in ("kept", "refilled", "dropped"):
            rows = getattr(batch, outcome).tolist()
            history.queries += [(learner.rounds_done, row, outcome, row in asked) for row in rows]


def noisy(truth: Labels, classes: int, noise: float, seed: int) -> Labels:
    """Each label is another class with the chance `noise`, and the same whenever it is asked."""
    random = np.random.default_rng((seed, classes))
    is_wrong = (random.random(len(truth)) < noise) & (truth >= 0)
    return np.where(
        is_wrong, (truth + random.integers(1, max(classes, 2), len(truth))) % classes, truth
    )


def _first_rows(learner: ActiveLearner, oracle: Labels, context: TrainContext) -> Rows:
    config, pool = learner.config, learner.pool
    if config.start == "all":
        return pool
    count = min(config.start, config.budget, len(pool))
    if not config.stratified:
        return learner.first_rows(count, context)
    order = shuffled(pool, learner.seed)
    # Evenly spaced picks from the pool in order of class are in proportion to the classes.
    by_class = order[np.argsort(oracle[order], kind="stable")]
    return by_class.take((2 * np.arange(count) + 1) * len(pool) // (2 * count))
