import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from defectfarm import api
from defectfarm.errors import UserError
from defectfarm.evaluation.calibration import softmax
from defectfarm.models.registry import build
from defectfarm.registry import candidate
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.trained import TrainedModel
from defectfarm.training.crops import ArrayCrops
from tests.helpers import QUICK_TRAINING, run_inline, write_image


def test_the_best_seed_on_validation_data_is_promoted(trained, promoted):
    best = max(trained.finished_units(), key=lambda unit: unit.validation_score)
    assert promoted["origin"]["unit"] == best.name
    assert promoted["origin"]["synthetic"]


def test_predict_and_evaluate_give_what_training_scored(promoted, wafers, manifest):
    bundle = Bundle.open("wafers")
    crops = ArrayCrops.of(wafers, bundle.record.preprocessing, torch.device("cpu"))
    model = TrainedModel.load(bundle.folder, bundle.record).classifier
    expected = softmax(
        model.predict(crops, np.arange(wafers.record.rows)), bundle.record.temperature
    )
    found = [
        list(p["probabilities"].values()) for p in api.predict("wafers", manifest)["predictions"]
    ]
    assert np.abs(found - expected).max() < 1e-4
    assert api.evaluate("wafers", "wafers")["metrics"] == promoted["scores"]["test"]


@pytest.mark.parametrize("model", ["squeezenet", "svm", "mlp"])
def test_the_papers_models_promote_too(wafers, model):
    run_inline(QUICK_TRAINING | {"model": model, "size": 16})
    bundle = api.promote(api.runs()["runs"][-1]["run"], model)
    assert api.evaluate(model, "wafers")["metrics"] == bundle["scores"]["test"]


def test_an_export_that_disagrees_promotes_nothing(trained, monkeypatch):
    export = candidate.to_onnx
    monkeypatch.setattr(candidate, "to_onnx", lambda model: export(build("mlp", model.shape)))
    with pytest.raises(UserError, match="ONNX export differs"):
        api.promote(trained.id, "never")
    assert not Bundle.model_folder("never").exists()


def test_a_bad_image_fails_alone_and_a_frame_needs_its_position(promoted, manifest, tmp_path):
    write_image(tmp_path / "a.png", shape=(64, 64))
    write_image(tmp_path / "b.png", shape=(200, 200))
    (tmp_path / "c.png").write_text("not an image")
    fits, large, broken = api.predict("wafers", tmp_path)["predictions"]
    assert fits["label"] in promoted["classes"]
    assert (large["label"], large["review"], broken["label"]) == (None, True, None)
    assert "pixel_x and pixel_y" in large["error"]
    assert api.predict("wafers", tmp_path / "b.png", position=(9, 9))["predictions"][0]["label"]


def test_a_bundle_needs_no_run_no_data_set_and_no_torch(
    promoted, shared_workspace, workspace, manifest
):
    shutil.copytree(shared_workspace / "models/wafers", workspace / "models/wafers")
    script = f"""
import sys
sys.modules["torch"] = sys.modules["ray"] = None
from defectfarm import api
print(api.predict("wafers", {str(manifest)!r})["predictions"][0]["label"])"""
    label = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    assert label in promoted["classes"]


def test_without_validation_labels_every_answer_is_for_review(tmp_path, workspace):
    for number in range(8):
        write_image(tmp_path / "in/train" / "ab"[number % 2] / f"{number}.png", number)
    api.import_dataset(tmp_path / "in", name="wafers")
    run = run_inline(QUICK_TRAINING | {"model": "svm"})
    assert "There is no score" in api.report(run.id)["html"]
    assert not api.promote(run.id, "blind")["calibrated"]
    assert all(p["review"] for p in api.predict("blind", tmp_path / "in")["predictions"])
