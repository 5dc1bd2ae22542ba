"""The one predictor, behind `predict`, `evaluate` and the endpoint. It does not import torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from defectfarm.data import images
from defectfarm.data.preprocessing import Pixels, Position, Preprocessing, Window
from defectfarm.errors import UserError
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.novelty import SUSPECT_SHARE, Novelty
from defectfarm.evaluation.out_of_distribution import (
    OutOfDistribution,
    brightness_and_detail,
    descriptors,
    richest,
    unfamiliar,
)
from defectfarm.registry.bundles import Bundle, BundleRecord, ModelCard
from defectfarm.registry.review import Reason
from defectfarm.registry.runtime import Cascade, OnnxModel

ONNX = "model.onnx"
TEACHER_ONNX = "teacher.onnx"
FAMILIAR = "familiar.safetensors"
NOVELTY = "novelty.safetensors"

Answers = list[dict[str, Any]]
"""Each has `signals`, which are taken out before a user sees it."""


class Signals(NamedTuple):
    """What alarms need to know of a crop."""

    brightness: float
    detail: float
    signature: str | None
    """Only of a defect that may be of a new kind."""


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    review: bool
    reason: Reason | None
    unfamiliar: bool
    novelty: float | None
    probabilities: dict[str, float]
    signals: Signals
    heatmap: Floats | None
    """A grid over the crop, from models that show where. Above 0 looks defective."""

    def within(self, window: Window) -> dict[str, Any]:
        """As plain values, with the heatmap's peak as a place in the frame."""
        answer = {name: value for name, value in vars(self).items() if value is not None}
        if self.heatmap is not None:
            rows, columns = self.heatmap.shape
            row, column = divmod(int(self.heatmap.argmax()), columns)
            answer["defect_x"] = window.left + int((column + 0.5) / columns * window.width)
            answer["defect_y"] = window.top + int((row + 0.5) / rows * window.height)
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
    novelty: Novelty | None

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
        novelty = Novelty.from_bytes(bundle.read(NOVELTY)) if NOVELTY in record.checksums else None
        return cls(record, model, ood_tests, novelty)

    @cached_property
    def _needed_tests(self) -> dict[str, OutOfDistribution]:
        """What is far off in the embedding has a high novelty too, which costs less to find."""
        review = self.record.review
        if review.unfamiliar_above is None or review.unfamiliar_share < SUSPECT_SHARE:
            return self.ood_tests
        return {"statistics": self.ood_tests["statistics"]}

    def answers(self, crops: Sequence[Crop | UserError]) -> Answers:
        """What could not be cropped fails alone, with no label and marked for review."""
        usable = [crop for crop in crops if not isinstance(crop, UserError)]
        predictions = iter(
            self.predict(np.stack([crop.pixels for crop in usable])) if usable else []
        )
        return [
            _failed(crop) if isinstance(crop, UserError) else next(predictions).within(crop.window)
            for crop in crops
        ]

    def predict(self, pixels: Pixels) -> list[Prediction]:
        record, outputs = self.record, self.model.run(pixels)
        probabilities = softmax(outputs["logits"], record.temperature)
        views = record.preprocessing.by_view(pixels)
        described = descriptors(views, outputs.get("embedding"))
        strange = unfamiliar(self._needed_tests, views[0], described)
        heatmaps = outputs.get("heatmap", [None] * len(pixels))
        novelties: Sequence[float | None] = [None] * len(pixels)
        signatures: Sequence[str | None] = [None] * len(pixels)
        if self.novelty and (limit := record.suspect_above) is not None:
            novelties, signatures = self.novelty.scores(richest(described), probabilities, limit)
        light = brightness_and_detail(views[0], described).T.tolist()
        signals = list(map(Signals, light[0], light[1], signatures))
        found = []
        for row, best in enumerate(probabilities.argmax(1).tolist()):
            chances = dict(zip(record.classes, probabilities[row].tolist(), strict=True))
            label = record.classes[best]
            is_unfamiliar = strange[row] or record.review.is_novel(novelties[row])
            reason = record.review.reason(label, chances, is_unfamiliar)
            found.append(
                Prediction(
                    label=label,
                    confidence=chances[label],
                    review=reason is not None,
                    reason=reason,
                    unfamiliar=is_unfamiliar,
                    novelty=novelties[row],
                    probabilities=chances,
                    signals=signals[row],
                    heatmap=heatmaps[row],
                )
            )
        return found


def cropped(
    cut: Preprocessing,
    frame: images.Frame,
    places: Sequence[Position | None],
    further: Mapping[str, images.Frame] = {},
) -> list[Crop | UserError]:
    """One for each defect of a frame, or the reason why there is none."""

    def crop(place: Position | None) -> Crop | UserError:
        try:
            pixels = cut.apply(frame, place, further)
        except UserError as error:
            return error.detached()
        return Crop(pixels, cut.window(frame, place))

    return [crop(place) for place in places]


def _failed(error: UserError) -> dict[str, Any]:
    unanswered = {"label": None, "confidence": None, "signals": None}
    return unanswered | {"review": True, "reason": "error", "error": str(error)}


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
