"""Trains on a campaign's labels with the simulation's own loop, and says what to look at next."""

from dataclasses import dataclass, field

import numpy as np
import torch

from defectfarm.active.batches import nearest_of
from defectfarm.active.loop import ActiveLearner
from defectfarm.data.store.datasets import Dataset, Rows, shuffled
from defectfarm.evaluation.metrics import Floats, Labels
from defectfarm.experiments.crop_choice import crop_sentence
from defectfarm.experiments.execution import fixed_threads
from defectfarm.experiments.simulate.job import SimulateJob
from defectfarm.models.classifiers.kernel_head import KernelHead
from defectfarm.training.context import TrainContext
from defectfarm.workspace.machine import cores

FEWEST_LABELS = 10
_FIRST_CANDIDATES = 1000
_MOST_CANDIDATES = 32_000
_QUEUED = 2000
_SPREAD = 40
"""Picks that are chosen as one batch: about what two people label during a round."""
_SIMILAR = 4
_CHECKS_AHEAD = 200
_SURE = 0.85
_UNLIKELY = 0.05


@dataclass
class Selection:
    classes: list[str] = field(default_factory=list)
    queue: list[int] = field(default_factory=list)
    """Rows of the train split, most wanted first."""
    suggestions: dict[int, tuple[str, float]] = field(default_factory=dict)
    """A class and its probability, also for rows of the validation split."""
    similar: dict[int, list[int]] = field(default_factory=dict)
    doubted: dict[int, str] = field(default_factory=dict)
    """Rows with the label that the model doubts."""
    labels: int = 0
    model: str = ""
    because: str = ""
    stop: bool = False


class QuerySelector:
    def __init__(self, dataset: Dataset, job: SimulateJob, device: torch.device) -> None:
        self._dataset, self._job = dataset, job
        # It works at a low priority, so it may use every core.
        self._context = TrainContext(device, free_cores=lambda: cores() - job.cpus_per_worker)
        self._pool = dataset.rows("train")
        self._loop = self._new_loop(0)
        self._cover: list[int] | None = None
        self._doubts: dict[int, tuple[int, int, float]] = {}
        """By row: its label, and the model's class and probability."""

    def _new_loop(self, classes: int) -> ActiveLearner:
        job = self._job
        return job.learner(self._dataset, max(classes, 1), self._pool, job.seed, self._context)

    def select(
        self, labels: Labels, classes: list[str], skipped: list[int], wanted: int = 0
    ) -> Selection:
        """`labels` has every row's place in `classes`, or -1. Only the train split's are learnt."""
        with fixed_threads(self._job):
            rows = self._pool[labels[self._pool] >= 0]
            start = self._job.active.start if self._job.active.start != "all" else 0
            is_starting = len(rows) < max(start, FEWEST_LABELS)
            if is_starting and (self._cover is None or len(self._cover) < wanted):
                self._cover = self._loop.first_rows(max(start, wanted), self._context).tolist()
            selection = Selection(classes, list(self._cover or []) * is_starting)
            if len(rows) >= FEWEST_LABELS and len(set(labels[rows])) > 1:
                self._fit(rows, labels[rows], len(classes))
                self._ask(selection, labels, np.array(skipped, np.int64), wanted)
            return selection

    def _fit(self, rows: Rows, labels: Labels, classes: int) -> None:
        if self._loop.model.shape.classes != classes:
            self._loop, self._doubts = self._new_loop(classes), {}
        loop = self._loop
        if loop.rounds_done:  # a network soon learns a wrong label by heart, so ask it beforehand
            is_new = ~np.isin(rows, loop.rows) & loop.model.seen.cpu().numpy()[labels]
            if is_new.any():
                self._doubt(rows[is_new], labels[is_new], loop.examine(rows[is_new])[0])
        loop.rows, loop.labels = rows, labels
        loop.fit(self._context, lambda done, total: None)

    def _doubt(self, rows: Rows, labels: Labels, chances: Floats) -> None:
        own = chances[np.arange(len(rows)), labels]
        # A class's first few labels surprise any model.
        is_known = np.bincount(self._loop.labels, minlength=chances.shape[1])[labels] >= _SIMILAR
        for place in np.flatnonzero((chances.max(1) >= _SURE) & (own < _UNLIKELY) & is_known):
            self._doubts[int(rows[place])] = (
                labels[place],
                chances[place].argmax(),
                chances[place].max(),
            )

    def _ask(self, selection: Selection, labels: Labels, skipped: Rows, wanted: int) -> None:
        loop, names = self._loop, selection.classes
        # The sample grows by rounds, so that the first advice need not wait for every feature.
        reach = max(
            min(_FIRST_CANDIDATES * 2 ** (loop.rounds_done - 1), _MOST_CANDIDATES), 2 * wanted
        )
        order = shuffled(self._pool, loop.seed)
        beyond = order[(labels[order] < 0) & ~np.isin(order, skipped)][reach:]
        pool = loop.candidates(
            max(wanted, loop.config.query, _SPREAD), np.concatenate([skipped, beyond])
        )
        known = loop.examine(loop.rows)[1]
        evenly = torch.ones(len(names))
        left_out = KernelHead().fit(torch.from_numpy(known), torch.from_numpy(loop.labels), evenly)
        self._doubt(loop.rows, loop.labels, left_out.softmax(1).numpy())

        def describe(rows: Rows, chances: Floats) -> None:
            best = zip(chances.argmax(1).tolist(), chances.max(1).tolist(), strict=True)
            selection.suggestions |= {
                row: (names[c], p) for row, (c, p) in zip(rows.tolist(), best, strict=True)
            }

        if len(pool.rows):
            batch, ranking = loop.ask(pool)
            selection.queue = list(
                dict.fromkeys([*selection.queue, *batch.rows.tolist(), *ranking.tolist()])
            )
            describe(pool.rows, pool.probabilities)
            is_soon = np.isin(pool.rows, selection.queue[:_QUEUED])
            closest = loop.rows[nearest_of(pool.embeddings[is_soon], known, _SIMILAR)]
            selection.similar = dict(
                zip(pool.rows[is_soon].tolist(), closest.tolist(), strict=True)
            )
        checks = shuffled(self._dataset.rows("validation"), loop.seed)
        checks = np.concatenate(
            [checks[labels[checks] >= 0], checks[labels[checks] < 0][:_CHECKS_AHEAD]]
        )
        if len(checks):
            describe(checks, loop.examine(checks)[0])
        for row, (label, other, chance) in self._doubts.items():
            if labels[row] == label:
                selection.doubted[row], selection.suggestions[row] = (
                    names[label],
                    (names[other], float(chance)),
                )
                own = known[loop.rows == row]
                selection.similar[row] = loop.rows[
                    nearest_of(own, known, _SIMILAR + 1)[0, 1:]
                ].tolist()
        selection.model, _, because = loop.model.outcome(self._job.model)
        selection.because = f"{because} {crop_sentence(*loop.crop)}".strip()
        selection.labels, selection.stop = len(loop.rows), loop.should_stop
