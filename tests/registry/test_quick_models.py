"""Students, cascades and int8, as they are promoted and served."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.cascade import cascaded, handover_confidence
from defectfarm.experiments.distil import DistilJob
from defectfarm.models.network import Network
from defectfarm.registry import candidate
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.evidence import EVIDENCE, Evidence
from defectfarm.registry.predictor import Predictor
from defectfarm.registry.trained import TrainedModel
from tests.helpers import QUICK_TRAINING, run_inline, write_classes
from tests.untrained_weights import TINY_CNN


class Tokens(Network):
    """Each row of pixels is a token, with one product that is large enough to quantise."""

    def __init__(self, shape, config):
        super().__init__(shape, config)
        self.widen, self.mix = torch.nn.Linear(16, 256), torch.nn.Linear(256, 256)
        self.head = torch.nn.Linear(16 * 256, shape.classes)

    def logits(self, images):
        return self.head(self.mix(self.widen(images[:, 0] - 0.5).relu()).flatten(1))


def assert_batches_do_not_matter(model, dataset):
    predictor = Predictor.open(Bundle.open(model))
    pixels = dataset.pixels(predictor.record.preprocessing)[:12]
    together = predictor.model.run(pixels)["logits"]
    alone = np.concatenate([predictor.model.run(image[None])["logits"] for image in pixels])
    assert together == pytest.approx(alone, abs=1e-4)


@given(st.integers(0, 999), st.integers(1, 300), st.floats(0, 3))
def test_a_cascade_agrees_with_its_teacher_and_asks_no_more_than_that_takes(seed, count, noise):
    rng = np.random.default_rng(seed)
    teacher = rng.normal(size=(count, 4))
    student = teacher + rng.normal(0, noise, teacher.shape)

    def differing(below):
        return (cascaded(student, teacher.__getitem__, below).argmax(1) != teacher.argmax(1)).mean()

    below = handover_confidence(student, teacher)
    assert differing(below) <= 0.03
    assert below == 0 or differing(below - 2e-4) > 0.03


def test_a_cascade_is_served_as_it_was_scored(epoxy, untrained_weights):
    job = {"kind": "distil", "dataset": "epoxy", "model": TINY_CNN, "student_steps": 1}
    run = run_inline(job | {"student": "convnext-atto", "size": 32, "precision": "float32"})
    assert "--unit cascade-seed0" in api.report(run.id)["html"]
    scored = [unit.name for unit in run.finished_units() if unit.validation_score is not None]
    assert scored == ["pupil-seed0"]
    bundle = api.promote(run.id, "cascade", "cascade-seed0")
    assert (bundle.model, bundle["teacher"]["share"] > 0) == ("convnext-atto", True)
    for split, scores in bundle.scores.items():
        assert api.evaluate("cascade", "epoxy", split).metrics == scores
    assert bundle.scores != TrainedModel.card_in(run.unit_folder("pupil-seed0")).scores
    assert_batches_do_not_matter("cascade", epoxy)
    api.delete("models", "cascade")


def test_the_compact_student_is_kept_where_it_is_as_good(epoxy, untrained_weights):
    run = run_inline({"kind": "train", "dataset": "epoxy", "model": TINY_CNN, "size": 32})
    teacher, job = TrainedModel.load(run.unit_folder("seed0")), DistilJob(dataset="epoxy")
    own = teacher.card.scores["validation"]["accuracy"]
    assert job._choose(teacher, lambda: own - 0.005)[0] == "compact"
    assert job._choose(teacher, lambda: own - 0.02)[0] == "convnext-atto"


def test_int8_is_served_and_calibrated_only_where_its_answers_agree(
    tmp_path, workspace, monkeypatch
):
    table = write_classes(tmp_path, 140).assign(split=["train"] * 20 + ["validation"] * 120)
    table.to_csv(tmp_path / "manifest.csv", index=False)
    api.import_dataset(tmp_path / "manifest.csv", name="lot")
    job = {"dataset": "lot", "model": f"{__name__}:Tokens", "size": 16, "epochs": 3}
    run = run_inline(QUICK_TRAINING | job)
    small = api.promote(run.id, "small", precision=0.9)
    assert "in int8" in small.speed
    served = api.predict("small", tmp_path / "manifest.csv").predictions[20:]
    evidence = Evidence.model_validate_json(Bundle.open("small").read(EVIDENCE))
    assert sorted(evidence.confidence) == pytest.approx(
        sorted(answer.confidence for answer in served), abs=1e-7
    )
    assert_batches_do_not_matter("small", Dataset.open("lot"))

    worse = TrainedModel.load(run.unit_folder("seed0")).classifier
    worse.head.bias.data[0] = 100
    quantise = candidate.to_int8
    monkeypatch.setattr(candidate, "to_int8", lambda _: quantise(candidate.to_onnx(worse)))
    plain = api.promote(run.id, "plain", precision=0.9).serving
    assert (plain["int8"], plain["megabytes"] > 2 * small.serving["megabytes"]) == (False, True)
