"""The one predictor, behind `predict`, `evaluate` and the endpoint. It does not import torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from defectfarm.data import images
from defectfarm.data.preprocessing import Pixels, Position, Window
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
    heatmap: Floats | None
    """A grid over the crop, from models that show where. Above 0 looks defective."""

    def within(self, window: Window) -> dict[str, Any]:
        """As plain values, with the heatmap's peak as a place in the frame."""
        answer = {name: value for name, value in vars(self).items() if name != "heatmap"}
        if self.heatmap is not None:
            row, column = divmod(int(self.heatmap.argmax()), side := len(self.heatmap))
            answer["defect_x"] = window.left + int((column + 0.5) / side * window.width)
            answer["defect_y"] = window.top + int((row + 0.5) / side * window.height)
            answer["heatmap"] = self.heatmap.astype(float).round(2).tolist()
        return answer


class Crop(NamedTuple):
    pixels: Pixels
    window: Window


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

    def run(self, pixels: Pixels) -> dict[str, Floats]:
        batches = (pixels[start : start + _BATCH] for start in range(0, len(pixels), _BATCH))
        results = zip(*(self._session.run(None, {"pixels": b}) for b in batches), strict=True)
        names = (output.name for output in self._session.get_outputs())
        return dict(zip(names, map(np.concatenate, results), strict=True))


class Predictor:
    def __init__(self, bundle: Bundle, threads: int = 0) -> None:
        self.record = bundle.record
        self._model = OnnxModel((bundle.folder / ONNX).read_bytes(), threads)

    def prepare(self, content: bytes, places: Sequence[Position | None]) -> list[Crop | UserError]:
        """A crop for each defect of one image file, or the reason why there is none."""
        try:
            frame = images.decode(content)
        except UserError as error:
            return [error] * len(places)
        return [self._crop(frame, place) for place in places]

    def _crop(self, frame: images.Frame, place: Position | None) -> Crop | UserError:
        try:
            preprocessing = self.record.preprocessing
            return Crop(preprocessing.apply(frame, place), preprocessing.window(frame, place))
        except UserError as error:
            return error

    def answers(self, crops: Sequence[Crop | UserError]) -> list[dict[str, Any]]:
        """What `prepare` refused fails alone, with no label and marked for review."""
        usable = [crop for crop in crops if not isinstance(crop, UserError)]
        predictions = iter(
            self.predict(np.stack([crop.pixels for crop in usable])) if usable else []
        )
        return [
            {"label": None, "confidence": None, "review": True, "error": str(crop)}
            if isinstance(crop, UserError)
            else next(predictions).within(crop.window)
            for crop in crops
        ]

    def predict(self, pixels: Pixels) -> list[Prediction]:
        classes, threshold = self.record.classes, self.record.review_below
        outputs = self._model.run(pixels)
        probabilities = softmax(outputs["logits"], self.record.temperature)
        heatmaps = outputs.get("heatmap", [None] * len(pixels))
        return [
            Prediction(
                label=classes[best],
                confidence=row[best],
                review=threshold is None or not row[best] >= threshold,
                probabilities=dict(zip(classes, row, strict=True)),
                heatmap=heatmap,
            )
            for row, best, heatmap in zip(
                probabilities.tolist(), probabilities.argmax(1), heatmaps, strict=True
            )
        ]
