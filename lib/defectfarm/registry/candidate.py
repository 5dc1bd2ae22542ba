"""A model as it would be served. All that promotion fits or measures comes from here."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from defectfarm.data.preprocessing import Pixels
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.out_of_distribution import (
    OutOfDistribution,
    brightness_and_detail,
    descriptors,
    unfamiliar,
)
from defectfarm.models.classifier import Classifier
from defectfarm.registry.bundles import ModelCard, SizeAndSpeed
from defectfarm.registry.export import to_onnx
from defectfarm.registry.held_out import HeldOut
from defectfarm.registry.predictor import served_model
from defectfarm.registry.quantisation import to_int8
from defectfarm.registry.runtime import OnnxModel
from defectfarm.workspace.machine import cores
from defectfarm.workspace.progress import with_progress

_TOLERANCE = 1e-4
_ROWS_AT_ONCE = 1024
_ROWS_A_CALL = 8
_SECONDS_TIMED = 0.5


@dataclass(frozen=True)
class Candidate:
    card: ModelCard
    files: dict[str, bytes]
    """Its ONNX files, by their names in a bundle."""
    is_int8: bool = False

    @cached_property
    def model(self) -> OnnxModel:
        """With one thread, as a replica runs it."""
        return served_model(self.files.__getitem__, self.card, threads=1)

    def run(self, pixels: Pixels) -> dict[str, Floats]:
        parts = np.array_split(pixels, 1 + (len(pixels) - 1) // _ROWS_A_CALL)
        with ThreadPoolExecutor(cores()) as threads:
            running = threads.map(self.model.run, parts)
            found = list(with_progress(running, len(pixels), "checked", lambda o: len(o["logits"])))
        return _joined(found)

    def answer(
        self, dataset: Dataset, rows: Rows, ood_tests: dict[str, OutOfDistribution]
    ) -> HeldOut:
        cut, logits, unusual, described = self.card.preprocessing, [], [], []
        for part in np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE):
            outputs = self.run(pixels := dataset.pixels_of(cut, part))
            logits.append(outputs["logits"])
            described.append(descriptors(views := cut.by_view(pixels), outputs.get("embedding")))
            unusual += unfamiliar(ood_tests, views[0], described[-1])
            described[-1]["light"] = brightness_and_detail(views[0], described[-1])
        return HeldOut(rows, np.concatenate(logits), unusual, _joined(described))

    def serving(self, pixels: Pixels) -> SizeAndSpeed:
        """Timed on one image at a time. A cascade's rate depends on them, so it takes them all."""
        self.model.run(pixels[:1])
        began, done = time.perf_counter(), 0
        for image in pixels:
            self.model.run(image[None])
            done += 1
            if time.perf_counter() - began > _SECONDS_TIMED and not self.card.teacher:
                break
        return SizeAndSpeed(
            megabytes=sum(map(len, self.files.values())) / 1e6,
            images_a_second=done / (time.perf_counter() - began),
            int8=self.is_int8,
        )

    def in_int8(self) -> Self | None:
        small = {name: found for name, file in self.files.items() if (found := to_int8(file))}
        return replace(self, files=self.files | small, is_int8=True) if small else None


def _joined(parts: list[dict[str, Floats]]) -> dict[str, Floats]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def checked_export(classifier: Classifier, pixels: Pixels) -> tuple[bytes, float]:
    """The ONNX file, and the largest gap between its probabilities and torch's."""
    onnx = to_onnx(classifier)
    with torch.no_grad():  # not through `predict`, which may use cached features of less precision
        parts = classifier.images(torch.from_numpy(pixels)).split(4)
        expected = torch.cat([classifier(part) for part in parts]).numpy()
    found = OnnxModel(onnx).run(pixels)["logits"]
    if not (difference := float(np.abs(softmax(expected) - softmax(found)).max())) <= _TOLERANCE:
        raise UserError(
            f"The ONNX export differs from the trained model by {difference:.2g}, "
            "so nothing was promoted."
        )
    return onnx, difference
