"""Makes one of a run's models the current version under a name."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.preprocessing import Pixels
from defectfarm.errors import NotFoundError, UserError, suggestion
from defectfarm.evaluation.calibration import fit_temperature, review_threshold, softmax
from defectfarm.evaluation.metrics import Labels
from defectfarm.registry.bundles import Bundle, BundleRecord, ModelCard, Origin
from defectfarm.registry.export import to_onnx
from defectfarm.registry.predictor import ONNX, OnnxModel
from defectfarm.registry.trained import CARD, WEIGHTS, TrainedModel
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name, unique_stamp

REVIEW_PRECISION = 0.98
_IMAGES_CHECKED = 32
_TOLERANCE = 1e-4


def promote(run: Run, name: str, unit: str | None = None) -> Bundle:
    checked_name(name, "model")
    run = run.with_the_models()
    unit = _choose_unit(run, unit)
    record = run.record()
    dataset = Dataset.open(record.dataset, record.dataset_version)
    model = TrainedModel.load(run.unit_folder(unit))
    pixels = dataset.pixels(model.card.preprocessing)
    onnx = to_onnx(model.classifier)
    runtime = OnnxModel(onnx)
    validation, truth = _validation_labels(dataset, model.card, record.job)
    checked = validation if len(validation) else np.flatnonzero(dataset.table.split == "train")
    checked = np.random.default_rng(0).permutation(checked)[:_IMAGES_CHECKED]
    difference = _checked_difference(model, runtime, pixels[checked])

    temperature, review_below = 1.0, None
    calibrated = len(set(truth)) > 1  # good images alone say nothing of misses
    if calibrated:
        logits = runtime.run(pixels[validation])["logits"]
        temperature = fit_temperature(logits, truth)
        confidence = softmax(logits, temperature).max(1)
        review_below = review_threshold(confidence, logits.argmax(1) == truth, REVIEW_PRECISION)

    origin = Origin(
        run=run.id,
        unit=unit,
        synthetic=dataset.record.synthetic,
        **record.model_dump(include={"dataset", "dataset_version", "code"}),
    )
    bundle_record = BundleRecord(
        **model.card.model_dump(exclude={"created", "format"}),
        name=name,
        version=unique_stamp(),
        origin=origin,
        calibrated=calibrated,
        temperature=temperature,
        review_precision=REVIEW_PRECISION,
        review_below=review_below,
        onnx_difference=difference,
    )
    bundle = Bundle.store(bundle_record, {WEIGHTS: model.weights(), ONNX: onnx})
    bundle.make_current()
    return bundle


def _validation_labels(
    dataset: Dataset, card: ModelCard, job: dict[str, Any]
) -> tuple[Rows, Labels]:
    """Rows that the model has not learnt from, and their places in its classes."""
    # Cross-validation trains on the validation split too.
    rows = dataset.labelled("validation")[: 0 if job.get("folds") else None]
    names = [card.class_of(label) for label in dataset.table.label.iloc[rows]]
    truth = pd.Index(card.classes).get_indexer(names)
    return rows[truth >= 0], truth[truth >= 0]


def _choose_unit(run: Run, wanted: str | None) -> str:
    units = {u.name: u for u in run.finished_units() if (run.unit_folder(u.name) / CARD).exists()}
    if not units:
        raise UserError(f"The run {run.id} has no finished model to promote.")
    if wanted is not None:
        if wanted not in units:
            raise NotFoundError(f"{run.id} has no unit {wanted!r}. {suggestion(wanted, units)}")
        return wanted
    if (status := run.state().status) != "finished":
        raise UserError(f"The run {run.id} is {status}. Finish it, or name a unit with --unit.")
    scored = {
        name: u.validation_score for name, u in units.items() if u.validation_score is not None
    }
    if not scored and len(units) > 1:
        raise UserError(
            f"{run.id} has no validation labels to choose by. Name one of {', '.join(units)} "
            "with --unit."
        )
    return max(scored, key=scored.__getitem__) if scored else next(iter(units))


def _checked_difference(model: TrainedModel, runtime: OnnxModel, pixels: Pixels) -> float:
    expected = model.classifier.predict(torch.from_numpy(pixels), np.arange(len(pixels)))
    difference = float(np.abs(softmax(expected) - softmax(runtime.run(pixels)["logits"])).max())
    if not difference <= _TOLERANCE:
        raise UserError(
            f"The ONNX export differs from the trained model by {difference:.2g}, "
            "so nothing was promoted."
        )
    return difference
