"""Makes one of a run's models the current version under a name."""

from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import safetensors.numpy

from defectfarm.data.preprocessing import Pixels
from defectfarm.data.store.datasets import Dataset, Rows, shuffled
from defectfarm.data.store.lineage import training_names
from defectfarm.errors import NotFoundError, UserError, suggestion
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.novelty import ClassGaussians
from defectfarm.evaluation.out_of_distribution import OutOfDistribution, descriptors, richest
from defectfarm.models.anomaly.base import AnomalyDetector
from defectfarm.registry.bundles import TRAINING_NAMES, Bundle, BundleRecord, ModelCard, Origin
from defectfarm.registry.candidate import Candidate, checked_export
from defectfarm.registry.evidence import EVIDENCE
from defectfarm.registry.gate import RefusedError, compared
from defectfarm.registry.held_out import out_of_fold, suspect_above
from defectfarm.registry.history import Change
from defectfarm.registry.predictor import FAMILIAR, NOVELTY, ONNX, TEACHER_ONNX
from defectfarm.registry.qualifying import Qualifier
from defectfarm.registry.review import Policy
from defectfarm.registry.trained import WEIGHTS, TrainedModel, best_unit, units_with_models
from defectfarm.training.crops import LazyCrops
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name, unique_stamp

_IMAGES_CHECKED = 32
_IMAGES_TIMED = 64
_FAMILIAR_IMAGES = 1024


class Prepared(NamedTuple):
    bundle: Bundle
    dataset: Dataset
    predictions: dict[int, str]
    """To the validation split, by row."""


def promote(
    run: Run, name: str, change: Change, unit: str | None = None, **asked: Any
) -> tuple[Bundle, str]:
    """Also gives the comparison with the current version. `asked` changes its `Policy`."""
    bundle, dataset, predictions = prepare(run, name, policy_of(name).changed(**asked), unit)
    if name in Bundle.names():
        current = Bundle.open(name)
        change.comparison, passes = compared(bundle.record, predictions, current, dataset)
        if not passes and not change.forced:
            raise RefusedError(
                f"Not promoted. {change.comparison} Version {current.record.version} stays; "
                "`defectfarm promote --force` overrides this."
            )
    return bundle.publish(change), change.comparison


def policy_of(name: str) -> Policy:
    """What the user chose for the current version carries over."""
    with suppress(NotFoundError):
        return Bundle.open(name).record.review.policy
    return Policy()


def prepare(run: Run, name: str, policy: Policy, unit: str | None = None) -> Prepared:
    """Exports and calibrates a model, and stores nothing."""
    checked_name(name, "model")
    run = run.with_the_models()
    unit = _choose_unit(run, unit)
    record = run.record()
    dataset = Dataset.open(record.dataset, record.dataset_version)
    model = TrainedModel.load(run.unit_folder(unit))
    known_classes = list(compress(model.card.classes, model.classifier.seen))
    if len(known_classes) < 2:
        raise UserError(f"{unit} of {run.id} learnt only one class, so it was not promoted.")
    sample = _familiar_rows(dataset)
    crops = LazyCrops(dataset, model.card.preprocessing, sample)
    served, difference = _exported(model, run, crops.pixels[:_IMAGES_CHECKED])
    embedding = None
    if served.model.has_embedding:  # from torch, which finds a backbone's features in the cache
        embedding = model.classifier.examine(crops, np.arange(len(sample)), "float32")[1]
    references = descriptors(model.card.preprocessing.by_view(crops.pixels), embedding)
    blocks = dataset.table.block.to_numpy()[sample]
    ood_tests = {
        descriptor: OutOfDistribution.fit(found, blocks) for descriptor, found in references.items()
    }

    cross_validated = bool(record.job.get("folds"))  # which trains on the validation split too
    checks = dataset.labelled("validation")[: 0 if cross_validated else None]
    gaussians = _gaussians(model.card, dataset, sample, richest(references))
    qualifier = Qualifier(dataset, checks, ood_tests, gaussians, policy)
    best = qualifier.qualify(served, out_of_fold(model, dataset, record))
    # A site that trains on GPUs serves on them, and they do not run this int8.
    is_for_cpus = run.unit(unit).details.get("device") == "cpu"
    # A detector's own threshold, with its promise of few false alarms, was set in float32.
    if is_for_cpus and not isinstance(model.classifier, AnomalyDetector):
        best = qualifier.in_int8(best) or best
    timed = crops.pixels[:_IMAGES_TIMED]
    if model.card.teacher:  # its student is too sure of the images that it learnt from
        timed = dataset.pixels_of(model.card.preprocessing, shuffled(checks, 0)[:_IMAGES_TIMED])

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
        calibrated=bool(best.evidence.right),
        temperature=best.temperature,
        review=best.review,
        serving=best.served.serving(timed),
        unfamiliar_beyond={descriptor: known.limit for descriptor, known in ood_tests.items()},
        suspect_above=suspect_above(best.evidence),
        onnx_difference=difference,
    )
    files = {
        WEIGHTS: model.weights(),
        **best.served.files,
        # safetensors stores the memory as it lies, whatever the array's order.
        FAMILIAR: safetensors.numpy.save(
            {k: np.ascontiguousarray(v) for k, v in references.items()}
        ),
        EVIDENCE: best.evidence.model_dump_json().encode(),
        TRAINING_NAMES: training_names(dataset, cross_validated),
        **({NOVELTY: best.novelty.to_bytes()} if best.novelty else {}),
    }
    return Prepared(Bundle.of(candidate, files), dataset, best.predictions())


def _familiar_rows(dataset: Dataset) -> Rows:
    """Classes take turns, so that rare ones are there. Images without a label come last."""
    rows = shuffled(dataset.rows("train"), 0)
    labels = dataset.labels[rows]
    turns = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    return rows[np.lexsort((turns, labels < 0))][:_FAMILIAR_IMAGES]


def _gaussians(
    card: ModelCard, dataset: Dataset, rows: Rows, embeddings: Floats
) -> ClassGaussians | None:
    """None for an anomaly detector, to which a new kind of defect is just defective."""
    codes = pd.Index(card.classes).get_indexer(dataset.table.label.iloc[rows])
    if card.catch_all or not (known := codes >= 0).any():
        return None
    return ClassGaussians.fit(embeddings[known], codes[known], len(card.classes))


def _exported(model: TrainedModel, run: Run, pixels: Pixels) -> tuple[Candidate, float]:
    classifiers = {ONNX: model.classifier}
    if teacher := model.card.teacher:
        classifiers[TEACHER_ONNX] = TrainedModel.load(run.unit_folder(teacher.unit)).classifier
    files, differences = zip(
        *(checked_export(c, pixels) for c in classifiers.values()), strict=True
    )
    return Candidate(model.card, dict(zip(classifiers, files, strict=True))), max(differences)


def _choose_unit(run: Run, wanted: str | None) -> str:
    units = units_with_models(run)
    if not units:
        advice = "" if run.state().status in ("finished", "running") else f" {run.how_to_resume()}"
        raise UserError(f"The run {run.id} has no finished model to promote.{advice}")
    if wanted is not None:
        if wanted not in units:
            raise NotFoundError(f"{run.id} has no unit {wanted!r}. {suggestion(wanted, units)}")
        return wanted
    if (status := run.state().status) != "finished":
        raise UserError(f"The run {run.id} is {status}. Finish it, or name a unit with --unit.")
    if (best := best_unit(units)) is None:
        raise UserError(
            f"{run.id} has no validation labels to choose by. Name one of {', '.join(units)} "
            "with --unit."
        )
    return best
