"""Runs the loop against labels that are already known, and records every round."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from defectfarm.active.loop import Loop
from defectfarm.data.datasets import Rows, shuffled
from defectfarm.evaluation.metrics import Labels
from defectfarm.models.worker import State, Worker


@dataclass
class History:
    rounds: list[dict[str, Any]]
    """`labels`, `seconds`, `model`, `stop`, and `guesses`: a tensor of answers for watched rows."""
    queries: list[tuple[int, int, str, bool]]
    """Round; row; `start`, `kept`, `refilled` or `dropped`; whether the strategy asked for it."""


def simulate(
    loop: Loop,
    oracle: Labels,
    watched: Rows,
    worker: Worker,
    on_round: Callable[[History], None],
    stops: bool = False,
) -> History:
    """`oracle` has every row's label. The model's answers for `watched` steer nothing."""
    began = time.perf_counter()
    if saved := worker.restore():
        loop.load_state(saved["loop"])
        history = History(saved["rounds"], saved["queries"])
        began -= saved["seconds"]
    else:
        first = _first_rows(loop, oracle, worker)
        loop.add(first, oracle[first])
        history = History([], [(0, row, "start", False) for row in first.tolist()])

    def state() -> State:
        return {"loop": loop.state(), "seconds": time.perf_counter() - began, **vars(history)}

    def on_progress(done: int, total: int) -> None:
        share = min(
            1, (loop.rounds_done + done / total) / loop.plan.expected_rounds(len(loop.pool))
        )
        worker.progress(f"{len(loop.rows)} labels, step {done} of {total}", share)
        worker.save_if_due(state)

    while True:
        loop.fit(worker, on_progress)
        guesses = torch.from_numpy(loop.model.predict(loop.pixels, watched).argmax(1))
        seconds = time.perf_counter() - began
        done = {"labels": len(loop.rows), "seconds": seconds, "guesses": guesses}
        name = loop.model.outcome(loop.plan.model)[0]
        history.rounds.append(done | {"model": name, "stop": loop.has_stopped_paying})
        on_round(history)
        if (stops and loop.has_stopped_paying) or (batch := loop.next_batch()) is None:
            return history
        loop.add(batch.rows, oracle[batch.rows])
        asked = set(batch.asked.tolist())
        for outcome in ("kept", "refilled", "dropped"):
            rows = getattr(batch, outcome).tolist()
            history.queries += [(loop.rounds_done, row, outcome, row in asked) for row in rows]


def noisy(truth: Labels, classes: int, noise: float, seed: int) -> Labels:
    """Each label is another class with the chance `noise`, and the same whenever it is asked."""
    random = np.random.default_rng((seed, classes))
    is_wrong = (random.random(len(truth)) < noise) & (truth >= 0)
    return np.where(
        is_wrong, (truth + random.integers(1, max(classes, 2), len(truth))) % classes, truth
    )


def _first_rows(loop: Loop, oracle: Labels, worker: Worker) -> Rows:
    plan, pool = loop.plan, loop.pool
    if plan.start == "all":
        return pool
    count = min(plan.start, plan.budget, len(pool))
    if not plan.stratified:
        return loop.first_rows(count, worker)
    order = shuffled(pool, loop.seed)
    # Evenly spaced picks from the pool in order of class are in proportion to the classes.
    by_class = order[np.argsort(oracle[order], kind="stable")]
    return by_class.take((2 * np.arange(count) + 1) * len(pool) // (2 * count))
