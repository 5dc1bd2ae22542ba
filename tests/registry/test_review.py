"""What a promoted model promises, and on what evidence."""

import numpy as np
import pandas as pd
import pytest

from defectfarm import api
from defectfarm.console.event_log import Event, EventLog
from defectfarm.console.finishing import store_labels
from defectfarm.data.store.datasets import Dataset
from defectfarm.models.classifiers.transfer import Frozen
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.evidence import EVIDENCE, Evidence
from tests.helpers import QUICK_TRAINING, run_inline, write_classes

FROZEN = QUICK_TRAINING | {"dataset": "lot", "model": "resnet18", "size": 16}


def test_two_right_answers_promise_nothing(tmp_path, workspace):
    table = write_classes(tmp_path, 22).assign(split=["train"] * 20 + ["validation"] * 2)
    table.to_csv(tmp_path / "lot.csv", index=False)
    api.import_dataset(tmp_path / "lot.csv", name="lot")
    model = api.promote(run_inline(FROZEN | {"model": "svm"}).id, "lot")
    assert (model["review"]["below"], model["review"]["validation_images"]) == (None, 2)
    assert "About 112 more random checks" in model["summary"]
    assert api.predict("lot", tmp_path / "lot.csv")["review"] == 22


def test_a_users_threshold_or_precision_outlasts_a_promotion(trained):
    api.promote(trained.id, "chosen")
    api.review("chosen", below=0.99)
    review = api.promote(trained.id, "chosen")["review"]
    assert (review["below"], review["asked_precision"]) == (0.99, None)
    assert api.promote(trained.id, "chosen", precision=0.7)["review"]["asked_precision"] == 0.7
    assert api.promote(trained.id, "chosen", force=True)["review"]["asked_precision"] == 0.7


def evidence_of(table, folder):
    table.to_csv(folder / "lot.csv", index=False)
    api.import_dataset(folder / "lot.csv", name="lot")
    return promoted_evidence()


def promoted_evidence():
    api.promote(run_inline(FROZEN).id, "lot", force=True)
    return Evidence.model_validate_json(Bundle.open("lot").read(EVIDENCE))


@pytest.mark.slow
def test_out_of_fold_answers_add_evidence_but_never_for_queried_labels(
    tmp_path, workspace, untrained_weights
):
    table = write_classes(tmp_path, 150).assign(split=["train"] * 146 + ["validation"] * 4)
    evidence = evidence_of(table.assign(label=table.label.mask(table.index < 16, "")), tmp_path)
    assert (evidence.out_of_fold, len(evidence.right)) == (130, 134)
    assert Bundle.open("lot").record.review.automatic_share > 0.9
    ledger = EventLog(Dataset.open("lot"))
    for label, ids in ledger.dataset.table.id[:16].groupby(table.label):
        ledger.record(Event(action="label", by="Ana", name=label, defects=ids.tolist()))
    store_labels("lot")
    assert promoted_evidence().out_of_fold == 130


def test_an_out_of_fold_answer_comes_from_a_head_that_never_saw_its_wafer(
    tmp_path, workspace, untrained_weights, monkeypatch
):
    # Labels are random by wafer, so only a head that knew the wafer could be right.
    table = write_classes(tmp_path, 120, classes=30).assign(split="train")
    names = np.random.default_rng(0).choice(["a", "b"], 30)
    table = table.assign(wafer=table.label, label=names[pd.factorize(table.label)[0]])
    honest = evidence_of(table, tmp_path)
    cross_validate = Frozen.cross_validate
    monkeypatch.setattr(
        Frozen,
        "cross_validate",
        lambda self, inputs, folds: cross_validate(self, inputs, np.arange(len(folds)) // 30),
    )
    assert np.mean(honest.right) < 0.7 < np.mean(promoted_evidence().right)


def test_a_recogniser_states_the_false_alarm_rate_that_its_wafers_can_show(tmp_path, workspace):
    table = write_classes(tmp_path, 120).assign(
        split=np.repeat(["train", "validation", "test"], 40)
    )
    table.assign(wafer=table.split).to_csv(tmp_path / "lot.csv", index=False)
    api.import_dataset(tmp_path / "lot.csv", name="lot")
    job = {"kind": "compare", "dataset": "lot", "good": "class0", "recognisers": "compact"}
    run = run_inline(job | {"size": 16, "epochs": 1, "seeds": 1, "false_alarm_rate": 0.15})
    assert "rate of 15% is not promised" in api.report(run.id)["html"]
    assert api.promote(run.id, "lot")["false_alarm_rate"] > 0.5
