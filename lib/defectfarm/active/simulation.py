"""Runs the loop against labels that are already known, and records every round."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from defectfarm.active.loop import Loop
from defectfarm.data.datasets import Rows
from defectfarm.evaluation.metrics import Labels
from defectfarm.models.worker import State, Worker


@dataclass
class History:
    rounds: list[dict[str, Any]]
    """`labels`, `seconds`, and `guesses`: a tensor with the answer for each watched row."""
    queries: list[tuple[int, int, str, bool]]
    """Round; row; `start`, `kept`, `refilled` or `dropped`; whether the strategy asked for it."""


def simulate(
    loop: Loop, oracle: Labels, watched: Rows, worker: Worker, on_round: Callable[[History], None]
) -> History:
    """`oracle` has every row's label. The model's answers for `watched` steer nothing."""
    began = time.perf_counter()
    if saved := worker.restore():
        loop.load_state(saved["loop"])
        history = History(saved["rounds"], saved["queries"])
        began -= saved["seconds"]
    else:
        first = _first_rows(loop, oracle)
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
        history.rounds.append({"labels": len(loop.rows), "seconds": seconds, "guesses": guesses})
        on_round(history)
        if (batch := loop.next_batch()) is None:
            return history
        loop.add(batch.rows, oracle[batch.rows])
        asked = set(batch.asked.tolist())
        for outcome in ("kept", "refilled", "dropped"):
            rows = getattr(batch, outcome).tolist()
            history.queries += [(loop.rounds_done, row, outcome, row in asked) for row in rows]


def _first_rows(loop: Loop, oracle: Labels) -> Rows:
    """They depend only on the seed, so that arms are paired."""
    plan, pool = loop.plan, loop.pool
    if plan.start == "all":
        return pool
    count = min(plan.start, plan.budget, len(pool))
    shuffled: Rows = np.random.default_rng(loop.seed).permutation(pool)
    if not plan.stratified:
        return shuffled[:count]
    # Evenly spaced picks from the pool in order of class are in proportion to the classes.
    by_class = shuffled[np.argsort(oracle[shuffled], kind="stable")]
    return by_class.take((2 * np.arange(count) + 1) * len(pool) // (2 * count))
