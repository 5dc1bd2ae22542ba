"""Makes one of a run's models the current version under a name."""

from itertools import compress

import numpy as np
import pandas as pd
import safetensors.numpy
import torch

from defectfarm.data.datasets import Dataset, shuffled
from defectfarm.data.preprocessing import Pixels
from defectfarm.errors import NotFoundError, UserError, suggestion
from defectfarm.evaluation.calibration import fit_temperature, softmax
from defectfarm.evaluation.novelty import Familiarity, unfamiliar, views
from defectfarm.registry.bundles import Bundle, BundleRecord, Origin
from defectfarm.registry.export import to_onnx
from defectfarm.registry.gate import check_is_no_worse
from defectfarm.registry.predictor import FAMILIAR, ONNX, OnnxModel
from defectfarm.registry.review import DEFAULT_PRECISION, Review, ValidationAnswers
from defectfarm.registry.trained import CARD, WEIGHTS, TrainedModel
from defectfarm.registry.versions import VALIDATION
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name, unique_stamp

_IMAGES_CHECKED = 32
_FAMILIAR_IMAGES = 1024
_TOLERANCE = 1e-4


def promote(
    run: Run,
    name: str,
    unit: str | None = None,
    precision: float = DEFAULT_PRECISION,
    force: bool = False,
) -> Bundle:
    checked_name(name, "model")
    run = run.with_the_models()
    unit = _choose_unit(run, unit)
    record = run.record()
    dataset = Dataset.open(record.dataset, record.dataset_version)
    model = TrainedModel.load(run.unit_folder(unit))
    pixels = dataset.pixels(model.card.preprocessing)
    runtime = OnnxModel(onnx := to_onnx(model.classifier))
    sample = shuffled(dataset.rows("train"), 0)
    difference = _checked_difference(model, runtime, pixels[sample[:_IMAGES_CHECKED]])
    sample = sample[:_FAMILIAR_IMAGES]
    embedding = None
    if runtime.has_embedding:  # from torch, which finds a backbone's features in the cache
        embedding = model.classifier.examine(torch.from_numpy(pixels), sample, "float32")[1]
    references, blocks = views(pixels[sample], embedding), dataset.table.block.to_numpy()[sample]
    familiarity = {view: Familiarity.fit(found, blocks) for view, found in references.items()}

    # Cross-validation trains on the validation split too.
    validation = dataset.labelled("validation")[: 0 if record.job.get("folds") else None]
    names = [model.card.class_of(label) for label in dataset.table.label.iloc[validation]]
    truth = pd.Index(model.card.classes).get_indexer(names)
    guesses: list[str] = []
    calibrated = len(set(truth) - {-1}) > 1  # good images alone say nothing of misses
    temperature, answers = 1.0, ValidationAnswers(confidence=[], right=[], unfamiliar=[])
    if calibrated:
        outputs = runtime.run(pixels[validation])
        logits = outputs["logits"]
        guesses = [model.card.classes[best] for best in logits.argmax(1)]
        temperature = fit_temperature(logits[truth >= 0], truth[truth >= 0])
        answers.confidence = softmax(logits, temperature).max(1).tolist()
        answers.right = (logits.argmax(1) == truth).tolist()
        answers.unfamiliar = unfamiliar(familiarity, pixels[validation], outputs.get("embedding"))

    origin = Origin(
        run=run.id,
        unit=unit,
        synthetic=dataset.record.synthetic,
        **record.model_dump(include={"dataset", "dataset_version", "code"}),
    )
    candidate = BundleRecord(
        **model.card.model_dump(exclude={"created", "format"}),
        **dataset.record.model_dump(include={"klarf_image", "class_codes"}),
        name=name,
        version=unique_stamp(),
        origin=origin,
        known_classes=list(compress(model.card.classes, model.classifier.seen)),
        calibrated=calibrated,
        temperature=temperature,
        review=Review.fit(answers, precision, None),
        unfamiliar_beyond={view: known.limit for view, known in familiarity.items()},
        onnx_difference=difference,
    )
    if not force and name in Bundle.names():
        check_is_no_worse(candidate, guesses, Bundle.open(name), dataset)
    files = {
        WEIGHTS: model.weights(),
        ONNX: onnx,
        # safetensors stores the memory as it lies, whatever the array's order.
        FAMILIAR: safetensors.numpy.save(
            {k: np.ascontiguousarray(v) for k, v in references.items()}
        ),
        VALIDATION: answers.model_dump_json().encode(),
    }
    return Bundle.publish(candidate, files)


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
