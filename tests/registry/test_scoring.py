"""A model is never scored on what it learnt from, and a score stands beside the trivial one."""

import numpy as np
import pytest
from PIL import Image

from defectfarm import api
from defectfarm.errors import UserError
from tests.helpers import QUICK_SIMULATION, QUICK_TRAINING, assignment, run_inline, write_classes

SVM = QUICK_TRAINING | {"dataset": "old", "model": "svm", "size": 16}


@pytest.fixture
def imported(tmp_path, workspace):
    def imported(table, name):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        api.import_dataset(tmp_path / f"{name}.csv", name=name)

    return imported


def test_training_images_and_their_blocks_are_left_out_under_any_name(imported, tmp_path):
    table = write_classes(tmp_path, 40).assign(wafer="", group="", split="test")
    table.loc[[0, 20], "wafer"], table.loc[[1, 21], "group"] = "W1", "G1"
    imported(table[:10].assign(split="train"), "old")
    api.promote(run_inline(SVM).id, "model")
    table.loc[[2, 22], "group"] = "new"
    Image.open(tmp_path / "3.png").save(tmp_path / "3.bmp")
    table.loc[3, "image"] = "3.bmp"
    imported(table[2:], "grown")
    found = api.evaluate("model", "grown")
    assert (found["images"], found["left_out"]) == (27, 8 + 3)
    with pytest.raises(UserError, match="All 10 train images of old are left out"):
        api.evaluate("model", "old", "train")


def test_the_gate_gives_no_credit_for_labels_learnt_by_heart(imported, tmp_path):
    table = write_classes(tmp_path, 100)
    noise = np.random.default_rng(0).choice(["class0", "class1"], 40)
    table.loc[:39, "label"] = noise
    imported(table[:40].assign(split="train"), "old")
    api.promote(run_inline(SVM | {"svm_c": 1e6}).id, "model")
    imported(table.assign(split=["validation"] * 50 + ["train"] * 50), "grown")
    better = run_inline(SVM | {"dataset": "grown"})
    assert api.promote(better.id, "model")["origin"]["run"] == better.id


@pytest.mark.parametrize("job", [QUICK_TRAINING, QUICK_SIMULATION, SVM | {"kind": "distil"}])
def test_one_class_is_refused(imported, tmp_path, job):
    imported(write_classes(tmp_path, 10, classes=1), "old")
    with pytest.raises(UserError, match="has only the class 'class0'"):
        assignment(job | {"dataset": "old"})


def test_a_model_of_one_class_is_not_promoted(wafers):
    run = run_inline(QUICK_SIMULATION | {"model": "svm", "budget": 1, "seeds": 1})
    with pytest.raises(UserError, match="learnt only one class"):
        api.promote(run.id, "never", force=True)


@pytest.mark.parametrize(
    "job",
    [SVM, SVM | {"kind": "simulate", "seeds": 1}, SVM | {"kind": "distil", "pupil_steps": 2}],
)
def test_a_verdict_has_the_trivial_score_and_the_untested_classes(imported, tmp_path, job):
    table = write_classes(tmp_path, 20, classes=3).assign(split="train")
    table.loc[[0, 3, 6, 1], "split"] = "test"
    imported(table, "old")
    run = run_inline(job)
    api.promote(run.id, "model", run.finished_units()[0].name)
    for text in (api.report(run.id)["html"], " ".join(api.evaluate("model", "old")["verdict"])):
        assert "class0, the commonest class, scores 75.0% accuracy and 42.9% macro F1" in text
        assert "There is no test image of class2." in text
