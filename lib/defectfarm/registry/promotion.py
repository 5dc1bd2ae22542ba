"""Makes one of a run's models the current version under a name."""

from contextlib import suppress
from itertools import compress

import numpy as np
import safetensors.numpy
import torch

from defectfarm.data.preprocessing import Pixels
from defectfarm.data.store.datasets import Dataset, shuffled
from defectfarm.data.store.lineage import training_names
from defectfarm.errors import NotFoundError, UserError, suggestion
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.novelty import OutOfDistribution, descriptors, unfamiliar
from defectfarm.registry.bundles import TRAINING_NAMES, Bundle, BundleRecord, Origin
from defectfarm.registry.export import to_onnx
from defectfarm.registry.held_out import HeldOut, calibrate, out_of_fold
from defectfarm.registry.predictor import FAMILIAR, ONNX
from defectfarm.registry.review import DEFAULT_PRECISION, EVIDENCE, Review
from defectfarm.registry.runtime import OnnxModel
from defectfarm.registry.scoring import check_is_no_worse
from defectfarm.registry.trained import CARD, WEIGHTS, TrainedModel
from defectfarm.training.crops import LazyCrops
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name, unique_stamp

_IMAGES_CHECKED = 32
_FAMILIAR_IMAGES = 1024
_ROWS_AT_ONCE = 1024
_TOLERANCE = 1e-4


def promote(
    run: Run,
    name: str,
    unit: str | None = None,
    precision: float | None = None,
    force: bool = False,
) -> Bundle:
    checked_name(name, "model")
    run = run.with_the_models()
    unit = _choose_unit(run, unit)
    record = run.record()
    dataset = Dataset.open(record.dataset, record.dataset_version)
    model = TrainedModel.load(run.unit_folder(unit))
    known_classes = list(compress(model.card.classes, model.classifier.seen))
    if len(known_classes) < 2:
        raise UserError(f"{unit} of {run.id} learnt only one class, so it was not promoted.")
    cut, by_view = model.card.preprocessing, model.card.preprocessing.by_view
    runtime = OnnxModel(onnx := to_onnx(model.classifier))
    sample = shuffled(dataset.rows("train"), 0)[:_FAMILIAR_IMAGES]
    crops = LazyCrops(dataset, cut, sample)
    difference = _checked_difference(model, runtime, crops.pixels[:_IMAGES_CHECKED])
    embedding = None
    if runtime.has_embedding:  # from torch, which finds a backbone's features in the cache
        embedding = model.classifier.examine(crops, np.arange(len(sample)), "float32")[1]
    references, blocks = (
        descriptors(by_view(crops.pixels), embedding),
        dataset.table.block.to_numpy()[sample],
    )
    ood_tests = {
        descriptor: OutOfDistribution.fit(found, blocks) for descriptor, found in references.items()
    }

    cross_validated = bool(record.job.get("folds"))  # which trains on the validation split too
    validation, predictions = None, {}
    if not cross_validated and len(rows := dataset.labelled("validation")):
        logits, unusual = [], []
        for part in np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE):
            outputs = runtime.run(pixels := dataset.pixels_of(cut, part))
            logits.append(outputs["logits"])
            unusual += unfamiliar(ood_tests, by_view(pixels), outputs.get("embedding"))
        validation = HeldOut(rows, np.concatenate(logits), unusual)
        best = zip(rows.tolist(), validation.logits.argmax(1), strict=True)
        predictions = {row: model.card.classes[code] for row, code in best}
    folded = out_of_fold(model, dataset, record)
    temperature, evidence = calibrate(model.card, dataset, validation, folded)

    origin = Origin(
        run=run.id,
        unit=unit,
        synthetic=dataset.record.synthetic,
        **record.model_dump(include={"dataset", "dataset_version", "code"}),
    )
    candidate = BundleRecord(
        **model.card.model_dump(exclude={"created", "format"}),
        **dataset.record.model_dump(include={"klarf_image", "klarf_views", "class_codes"}),
        name=name,
        version=unique_stamp(),
        origin=origin,
        known_classes=known_classes,
        calibrated=bool(evidence.right),
        temperature=temperature,
        review=Review.fit(evidence, *_review_settings(name, precision)),
        unfamiliar_beyond={descriptor: known.limit for descriptor, known in ood_tests.items()},
        onnx_difference=difference,
    )
    if not force and name in Bundle.names():
        check_is_no_worse(candidate, predictions, Bundle.open(name), dataset)
    files = {
        WEIGHTS: model.weights(),
        ONNX: onnx,
        # safetensors stores the memory as it lies, whatever the array's order.
        FAMILIAR: safetensors.numpy.save(
            {k: np.ascontiguousarray(v) for k, v in references.items()}
        ),
        EVIDENCE: evidence.model_dump_json().encode(),
        TRAINING_NAMES: training_names(dataset, cross_validated),
    }
    return Bundle.publish(candidate, files)


def _review_settings(name: str, precision: float | None) -> tuple[float | None, float | None]:
    """A precision or a threshold. What the user chose for the current version carries over."""
    if precision is not None:
        return precision, None
    with suppress(NotFoundError):
        review = Bundle.open(name).record.review
        return review.asked_precision, review.below if review.asked_precision is None else None
    return DEFAULT_PRECISION, None


def _choose_unit(run: Run, wanted: str | None) -> str:
    units = {u.name: u for u in run.finished_units() if (run.unit_folder(u.name) / CARD).exists()}
    if not units:
        advice = "" if run.state().status in ("finished", "running") else f" {run.how_to_resume()}"
        raise UserError(f"The run {run.id} has no finished model to promote.{advice}")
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
    with torch.no_grad():  # not through `predict`, which may use cached features of less precision
        parts = model.classifier.images(torch.from_numpy(pixels)).split(4)
        expected = torch.cat([model.classifier(part) for part in parts]).numpy()
    difference = float(np.abs(softmax(expected) - softmax(runtime.run(pixels)["logits"])).max())
    if not difference <= _TOLERANCE:
        raise UserError(
            f"The ONNX export differs from the trained model by {difference:.2g}, "
            "so nothing was promoted."
        )
    return difference
