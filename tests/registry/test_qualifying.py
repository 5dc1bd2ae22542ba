"""Judging a model before it goes live, and the record of what was decided."""

import json

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.gate import compared
from defectfarm.registry.scoring import predict_rows
from tests.helpers import command
from tests.line import NAME, usual, write_lot


def test_a_whole_data_set_is_scored_by_class_beside_a_run(own_line, tmp_path):
    labels = usual(90) + ["new"] * 10
    api.import_dataset(lot := write_lot(tmp_path, "L9", labels, is_labelled=True), name="lot")
    version = f"{NAME}@{api.show('models', NAME).version}"
    found = api.evaluate(version, "lot", "all", own_line, tmp_path / "page.html")
    truth = Dataset.open("lot").table.label
    answers = api.predict(NAME, lot).predictions
    said, names = [answer.label for answer in answers], list(found.classes)
    precision, recall, *_ = precision_recall_fscore_support(
        truth, said, labels=names, average=None, zero_division=0
    )
    assert [own["precision"] or 0 for own in found.classes.values()] == pytest.approx(precision)
    assert [own["recall"] for own in found.classes.values()] == pytest.approx(recall)
    assert (found.images, sum(found.confusion["new"].values())) == (100, 10)
    assert found.classes["new"]["precision"] is None
    assert 0.5 < found.classes["pit"]["recall_interval"][0] < found.classes["pit"]["recall"]
    assert found.automatic["share"] == np.mean([not answer.review for answer in answers])
    assert found.against["lead"]["macro_f1"] == {"mean": 0, "low": 0, "high": 0}
    assert found.verdict[0].startswith(f"No difference shown between {version} and {own_line}")
    assert "&lt;b&gt;stain" in (tmp_path / "page.html").read_text()
    assert Bundle.names() == [NAME]


def test_the_command_prints_each_class_and_its_json_has_no_nan(line):
    assert "Purity" in command("evaluate", NAME, NAME, check=True).stdout
    json.dumps(api.evaluate(NAME, NAME, "all"), allow_nan=False)
    for model in (f"{NAME}@nope", f"{NAME}@", "nope"):
        with pytest.raises(UserError, match=r"There is no|cannot name"):
            api.evaluate(model, NAME)


@pytest.mark.parametrize(("errors", "passes"), [(1, True), (12, False)])
def test_the_gate_refuses_a_loss_that_is_shown_and_not_one_of_chance(line, errors, passes):
    bundle, dataset = Bundle.open(NAME), Dataset.open(NAME)
    rows = dataset.labelled("validation")
    said = [answer.label for answer in predict_rows(bundle, dataset, rows)]
    for place in range(0, 9 * errors, 9):
        said[place] = "pit" if said[place] != "pit" else "scratch"
    predictions = dict(zip(rows.tolist(), said, strict=True))
    verdict, passed = compared(bundle.record, predictions, bundle, dataset)
    assert (passed, verdict.startswith("No difference shown")) == (passes, passes)


def test_killers_carry_over_and_the_history_says_who_and_why(own_line):
    with pytest.raises(UserError, match=r"no class 'pits'.*Did you mean 'pit'"):
        api.review(NAME, killers=["pits"])
    api.review(NAME, killers=["pit"], escape_rate=0.001, by="Ana", reason="yield loss")
    again = api.promote(own_line, NAME, by="Bo", reason="new labels")
    assert (list(again.review["killers"]), again.review["asked_precision"]) == (["pit"], 0.9)
    assert api.evaluate(NAME, NAME).classes["scratch"]["automatic_share"] == 0
    api.rollback(NAME, reason="too many reviews")
    history = api.show("models", NAME).history[1:]
    assert [(one["command"], one["reason"]) for one in history] == [
        ("review", "yield loss"),
        ("promote", "new labels"),
        ("rollback", "too many reviews"),
    ]
    assert (history[1]["by"], history[1]["comparison"]) == ("Bo", again.comparison)
    assert api.review(NAME, killers=[]).review["killers"] == {}
