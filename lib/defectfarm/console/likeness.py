"""Looks through a data set in the background, for likeness search and a model's second opinion."""

import threading
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from defectfarm.data.preprocessing import MAIN_VIEW, Pixels, Preprocessing
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor
from defectfarm.workspace.cache import cached_items

_WIDTH = 96
_THUMBNAIL = 16
_ROWS_AT_ONCE, _ROWS_A_STEP = 4096, 256


def newest_model(dataset: Dataset) -> Bundle | None:
    """Of those that were trained on it."""
    found = []
    for name in Bundle.names():
        with suppress(UserError):
            found.append(Bundle.open(name))
    own = [bundle for bundle in found if bundle.record.origin.dataset == dataset.record.name]
    return max(own, key=lambda bundle: bundle.record.created, default=None)


class Likeness:
    """Without a model that has an embedding, it compares small copies of the crops."""

    def __init__(self, dataset: Dataset, model: Bundle | None, cut: Preprocessing) -> None:
        self.model, self.error = model, ""
        self._dataset, self._stop = dataset, threading.Event()
        small = cut.model_copy(update={"size": _THUMBNAIL, "views": (MAIN_VIEW,)})
        self._cut = model.record.preprocessing if model else small
        self._predictor = Predictor.open(model, threads=1) if model else None
        self._found = np.zeros((dataset.record.rows, _WIDTH + 2), np.float32)
        """For each row: a direction, the answered class, and its probability."""
        self.is_done = np.zeros(dataset.record.rows, bool)
        threading.Thread(target=self._look_through, daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def nearest(self, row: int, among: Rows) -> Rows:
        """Those that have been looked at, with the most alike first."""
        own = self._found[row] if self.is_done[row] else self._describe(np.array([row]))[0]
        among = among[self.is_done[among]]
        likeness = (self._found[:, :_WIDTH] @ own[:_WIDTH])[among]
        return np.asarray(among[np.argsort(-likeness, kind="stable")])

    def answers(self, rows: Rows) -> tuple[NDArray[np.int64], Floats]:
        """Places among the model's classes, or -1 where it has not looked yet, and confidences."""
        codes, confidences = self._found[rows, _WIDTH:].T
        return np.where(self.is_done[rows], codes, -1).astype(np.int64), confidences

    def _look_through(self) -> None:
        dataset, key = self._dataset, f"likeness {self.model and self.model.record.version}"
        order = np.argsort(dataset.table.split.to_numpy() == "test", kind="stable")
        try:
            for rows in np.array_split(order, 1 + len(order) // _ROWS_AT_ONCE):
                into = np.empty((len(rows), _WIDTH + 2), np.float32)

                def compute(places: list[int], _: float, rows: Rows = rows) -> Floats:
                    if self._stop.is_set():
                        raise InterruptedError
                    found = self._describe(own := rows[places])
                    self._found[own], self.is_done[own] = found, True
                    return found

                cached_items(key, dataset.crop_names(self._cut, rows), into, compute, _ROWS_A_STEP)
                self._found[rows], self.is_done[rows] = into, True
        except UserError as error:  # the cache reports an interruption as one too
            self.error = str(error)

    def _describe(self, rows: Rows) -> Floats:
        pixels = self._dataset.pixels_of(self._cut, rows)
        answers, described = np.zeros((len(rows), 2)), None
        if self._predictor:
            outputs = self._predictor.model.run(pixels)
            chances = softmax(outputs["logits"], self._predictor.record.temperature)
            answers = np.column_stack([chances.argmax(1), chances.max(1)])
            if "embedding" in outputs:
                described = self._predictor.ood_tests["embedding"].standardised(
                    outputs["embedding"]
                )
        described = _small_copies(pixels) if described is None else described
        short = described @ np.random.default_rng(0).normal(size=(described.shape[1], _WIDTH))
        directions = short / (np.linalg.norm(short, axis=1, keepdims=True) + 1e-9)
        return np.column_stack([directions, answers]).astype(np.float32)


def _small_copies(pixels: Pixels) -> Floats:
    step = max(1, pixels.shape[1] // _THUMBNAIL)
    small = pixels[:, ::step, ::step].reshape(len(pixels), -1).astype(np.float32)
    return np.asarray(small - small.mean(1, keepdims=True))
