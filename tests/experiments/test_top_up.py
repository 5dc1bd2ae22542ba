import numpy as np
import pytest
import torch

from defectfarm import api
from defectfarm.errors import UserError
from defectfarm.experiments.job import Unit
from defectfarm.experiments.stored_runs import stored_work
from defectfarm.training.context import TrainContext
from tests.helpers import QUICK_TRAINING, assignment, run_inline, with_inverted

TOP_UP = QUICK_TRAINING | {"dataset": "epoxy", "top_up": 12, "restorer_steps": 3}


def training_set(job):
    work = assignment(job)
    inputs = work.job.prepare(Unit(0), work.dataset, TrainContext(), work.run)[1]
    return inputs.crops[inputs.rows], inputs.labels


@pytest.mark.parametrize("good", ["good", None], ids=["onto good images", "with no good class"])
def test_rare_classes_are_filled_from_the_train_split_alone(
    epoxy, good, nothing_screened_out, monkeypatch
):
    if not good:
        monkeypatch.setattr("defectfarm.experiments.rare.Draw.good", np.empty(0, np.int64))
    pixels, labels = training_set(TOP_UP)
    assert sorted(np.bincount(labels)) == [12, 12, 12, 21]
    assert not torch.equal(training_set(TOP_UP | {"transplant_share": 0})[0], pixels)
    with_inverted(monkeypatch, np.flatnonzero(epoxy.table.split != "train"))
    assert torch.equal(training_set(TOP_UP)[0], pixels)


def test_the_run_counts_them_and_keeps_turns_for_a_model_that_has_no_such_key(epoxy):
    run = run_inline(TOP_UP | {"model": "mlp", "turns": False})
    assert "33 labels and 24 synthetic images" in api.report(run.id)["html"]
    assert stored_work(run).job.model_values()["turns"] is False


def test_a_good_class_that_is_not_there_is_refused(epoxy):
    with pytest.raises(UserError, match="Did you mean 'good'"):
        assignment(TOP_UP | {"good": "god"})
