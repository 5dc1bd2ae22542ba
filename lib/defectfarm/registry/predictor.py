"""The one predictor, behind `predict`, `evaluate` and the endpoint. It does not import torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from defectfarm.data import images
from defectfarm.data.preprocessing import Pixels, Position, Window
from defectfarm.errors import UserError
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.novelty import OutOfDistribution, unfamiliar
from defectfarm.registry.bundles import Bundle, BundleRecord, ModelCard
from defectfarm.registry.runtime import Cascade, OnnxModel

ONNX = "model.onnx"
TEACHER_ONNX = "teacher.onnx"
FAMILIAR = "familiar.safetensors"

Answers = list[dict[str, Any]]


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    review: bool
    unfamiliar: bool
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


@dataclass(frozen=True)
class Predictor:
    record: BundleRecord
    model: OnnxModel
    ood_tests: dict[str, OutOfDistribution]

    @classmethod
    def open(cls, bundle: Bundle, threads: int = 0, gpu: bool = False) -> "Predictor":
        """Only a process that has reserved a GPU may ask for it."""
        references = safetensors.numpy.load(bundle.read(FAMILIAR))
        ood_tests = {
            descriptor: OutOfDistribution(references[descriptor], limit)
            for descriptor, limit in bundle.record.unfamiliar_beyond.items()
        }
        record = bundle.record
        model = served_model(bundle.read, record, threads, gpu and not record.is_int8)
        return cls(record, model, ood_tests)

    def crops(
        self,
        frame: images.Frame,
        places: Sequence[Position | None],
        further: Mapping[str, images.Frame] = {},
    ) -> list[Crop | UserError]:
        """One for each defect of a frame, or the reason why there is none."""
        preprocessing = self.record.preprocessing

        def crop(place: Position | None) -> Crop | UserError:
            try:
                pixels = preprocessing.apply(frame, place, further)
            except UserError as error:
                return error.detached()
            return Crop(pixels, preprocessing.window(frame, place))

        return [crop(place) for place in places]

    def answers(self, crops: Sequence[Crop | UserError]) -> Answers:
        """What could not be cropped fails alone, with no label and marked for review."""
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
        classes, threshold = self.record.classes, self.record.review.below
        outputs = self.model.run(pixels)
        probabilities = softmax(outputs["logits"], self.record.temperature)
        heatmaps = outputs.get("heatmap", [None] * len(pixels))
        views = self.record.preprocessing.by_view(pixels)
        unusual = unfamiliar(self.ood_tests, views, outputs.get("embedding"))
        rows = zip(probabilities.tolist(), probabilities.argmax(1), unusual, heatmaps, strict=True)
        return [
            Prediction(
                label=classes[best],
                confidence=row[best],
                review=strange or threshold is None or not row[best] >= threshold,
                unfamiliar=strange,
                probabilities=dict(zip(classes, row, strict=True)),
                heatmap=heatmap,
            )
            for row, best, strange, heatmap in rows
        ]


def served_model(
    read: Callable[[str], bytes], card: ModelCard, threads: int = 0, gpu: bool = False
) -> OnnxModel:
    """`read` gives a bundle's files."""
    if card.teacher:
        return Cascade(read(ONNX), read(TEACHER_ONNX), card.teacher.below, threads, gpu)
    return OnnxModel(read(ONNX), threads, gpu)


def named(image: str, place: Position | None, answer: dict[str, Any]) -> dict[str, Any]:
    """An answer with what was asked in front."""
    return {
        "image": image,
        **({"pixel_x": place[0], "pixel_y": place[1]} if place else {}),
        **answer,
    }
