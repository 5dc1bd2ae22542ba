"""On real Ray."""

import pandas as pd
import pytest
import safetensors.torch
import torch

from defectfarm import api
from defectfarm.errors import UserError
from defectfarm.workspace.runs import Run
from tests.helpers import (
    QUICK_COMPARISON,
    QUICK_SIMULATION,
    QUICK_SYNTHESIS,
    QUICK_TRAINING,
    run_inline,
)

pytestmark = pytest.mark.usefixtures("ray_cluster", "wafers")


def weights(result):
    return safetensors.torch.load_file(f"{result['path']}/units/seed0/model.safetensors")


def test_curves_are_the_same_on_two_actors_and_on_none():
    on_actors = pd.read_parquet(api.run(QUICK_SIMULATION, "workers=2")["path"] + "/curves.parquet")
    inline = (run_inline(QUICK_SIMULATION).folder / "curves.parquet").read_table()
    pd.testing.assert_frame_equal(on_actors.drop(columns="seconds"), inline.drop(columns="seconds"))


@pytest.mark.slow
def test_two_workers_take_the_same_steps_as_one():
    # The MLP has no batch norm, whose statistics are each worker's own.
    job = QUICK_TRAINING | {"model": "mlp", "precision": "float32", "checkpoint_seconds": 0}
    one, two = (api.run(job, f"workers={workers}") for workers in (1, 2))
    assert Run.open(two["run"]).finished_units()[0].details["workers"] == 2
    torch.testing.assert_close(weights(two), weights(one), atol=2e-4, rtol=0)


@pytest.mark.slow
def test_two_workers_train_the_compact_network_as_well_as_one(trained):
    result = api.run(QUICK_TRAINING, "workers=2", "epochs=25", "promote_as=pair")
    assert result["metrics"]["accuracy"] > trained.state().metrics["accuracy"] - 0.08
    assert api.show("models", "pair")["origin"]["run"] == result["run"]


def test_a_workers_error_reaches_the_user_and_marks_the_run_failed():
    with pytest.raises(UserError, match=r"^Training diverged"):
        api.run(QUICK_SIMULATION, "learning_rate=1e30", "model=mlp")
    run = api.runs()["runs"][-1]
    assert (run["status"], run["error"][:17]) == ("failed", "Training diverged")
    with pytest.raises(UserError, match="its status is failed"):
        api.report(run["run"])


@pytest.mark.slow
def test_two_workers_keep_the_four_networks_in_step(epoxy):
    result = api.run(QUICK_SYNTHESIS, "workers=2", "classes=excess", "checkpoint_seconds=0")
    [unit] = Run.open(result["run"]).finished_units()
    first_rank, second_rank = unit.details["weight_sums"]
    assert first_rank == second_rank
    assert len(set(first_rank)) == 4
    assert pd.read_parquet(result["path"] + "/losses.parquet").pairs.tolist() == [80]


@pytest.mark.slow
def test_detectors_wait_for_their_generators(epoxy):
    result = api.run(QUICK_COMPARISON, "augmentations=none,cyclegan")
    results = pd.read_parquet(result["path"] + "/results.parquet")
    assert results.augmentation.tolist() == ["none", "cyclegan"]
