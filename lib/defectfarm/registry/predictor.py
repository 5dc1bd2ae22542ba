"""The one predictor, behind `predict`, `evaluate` and the endpoint. It does not import torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from defectfarm.data import images
from defectfarm.data.preprocessing import Pixels, Position
from defectfarm.errors import UserError
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.registry.bundles import Bundle

ONNX = "model.onnx"
_BATCH = 16


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    review: bool
    probabilities: dict[str, float]


class OnnxModel:
    def __init__(self, content: bytes, threads: int = 0) -> None:
        # Read as the library loads. Nothing may leave the machine.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def logits(self, pixels: Pixels) -> Floats:
        batches = (pixels[start : start + _BATCH] for start in range(0, len(pixels), _BATCH))
        return np.concatenate([self._session.run(["logits"], {"pixels": b})[0] for b in batches])


class Predictor:
    def __init__(self, bundle: Bundle, threads: int = 0) -> None:
        self.record = bundle.record
        self._model = OnnxModel((bundle.folder / ONNX).read_bytes(), threads)

    def prepare(
        self, content: bytes, places: Sequence[Position | None]
    ) -> list[Pixels | UserError]:
        """A crop for each defect of one image file, or the reason why there is none."""
        try:
            frame = images.decode(content)
        except UserError as error:
            return [error] * len(places)
        return [self._crop(frame, place) for place in places]

    def _crop(self, frame: images.Frame, place: Position | None) -> Pixels | UserError:
        try:
            return self.record.preprocessing.apply(frame, place)
        except UserError as error:
            return error

    def answers(self, crops: Sequence[Pixels | UserError]) -> list[dict[str, Any]]:
        """What `prepare` refused fails alone, with no label and marked for review."""
        usable = [crop for crop in crops if not isinstance(crop, UserError)]
        predictions = iter(self.predict(np.stack(usable)) if usable else [])
        return [
            {"label": None, "confidence": None, "review": True, "error": str(crop)}
            if isinstance(crop, UserError)
            else vars(next(predictions))
            for crop in crops
        ]

    def predict(self, pixels: Pixels) -> list[Prediction]:
        classes, threshold = self.record.classes, self.record.review_below
        probabilities = softmax(self._model.logits(pixels), self.record.temperature)
        return [
            Prediction(
                label=classes[best],
                confidence=row[best],
                review=threshold is None or not row[best] >= threshold,
                probabilities=dict(zip(classes, row, strict=True)),
            )
            for row, best in zip(probabilities.tolist(), probabilities.argmax(1), strict=True)
        ]
