import pandas as pd
import pytest
import torch

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.experiments.loading import load_job
from defectfarm.training.context import TrainContext
from defectfarm.workspace.storage import Location
from tests.helpers import QUICK_SIMULATION, ROOT, run_inline, write_image


def outcome(dataset, worker=None, **changes):
    job = load_job(QUICK_SIMULATION | changes)
    return job.run_unit(job.units(dataset)[0], dataset, worker or TrainContext(), None)


def test_the_papers_experiment_runs_every_arm(wafers):
    small = ["dataset=wafers", "size=16", "epochs=1", "seeds=2", "start=40", "query=60", "rounds=3"]
    job = load_job(ROOT / "jobs/simulate-paper.yaml", small)
    run = run_inline(job.resolved())
    curves, queries = (
        (run.folder / f"{name}.parquet").read_table() for name in ("curves", "queries")
    )
    assert {"arm", "seed", "split", "accuracy", "macro_f1", "weighted_f1", "seconds"} < set(curves)
    bought = curves.groupby("arm").labels.max()
    assert bought["random"] == bought["cnn-no-filter"] == 160 > bought["cnn"]
    assert bought["cnn-all-labels"] == len(wafers.labelled("train"))
    assert set(wafers.table.split[queries.row]) == {"train"}
    labelled = queries[queries.outcome != "dropped"]
    assert not labelled.duplicated(["arm", "seed", "row"]).any()
    starts = labelled[(labelled.outcome == "start") & (labelled.arm != "cnn-all-labels")]
    assert (starts.groupby("seed").row.nunique() == 40).all(), "arms are paired"
    pairs = {(row["arm"], row["against"]) for row in run.state().metrics["comparisons"]}
    assert pairs > {("cnn", "random"), ("cnn", "cnn-no-filter"), ("cnn-no-filter", "random")}


def test_a_budget_beyond_the_pool_ends_with_the_pool(wafers):
    curve = outcome(wafers, budget=10_000, query=200, model="svm").tables["curves"]
    assert curve.labels.max() == len(wafers.labelled("train"))


def test_labels_that_were_not_bought_and_held_out_images_change_nothing(wafers, monkeypatch):
    honest = outcome(wafers)
    bought = honest.tables["queries"].row.to_numpy()
    tampered = Dataset.open("wafers")
    tampered.labels[:] = (wafers.labels + 1) % 6
    tampered.labels[bought] = wafers.labels[bought]
    pixels = wafers.pixels(honest.model.card.preprocessing).copy()
    pixels[wafers.table.split != "train"] = 0
    monkeypatch.setattr(Dataset, "pixels", lambda *_: pixels)
    assert outcome(tampered).model.weights() == honest.model.weights()


def test_a_unit_goes_on_from_its_checkpoint_to_the_same_curve(wafers, tmp_path):
    steps = []

    def die_in_round_two(message, share):
        steps.append(message)
        if len(steps) == 4:
            raise KeyboardInterrupt

    def worker(progress):
        return TrainContext(
            torch.device("cpu"), 0, 1, progress, Location(str(tmp_path)) / "saved", 0
        )

    options = {"epochs": 30, "size": 16}
    with pytest.raises(KeyboardInterrupt):
        outcome(wafers, worker(die_in_round_two), **options)
    resumed, whole = (
        outcome(wafers, worker(lambda message, share: steps.append(message)), **options),
        outcome(wafers, **options),
    )
    assert steps[4] == steps[3] == "75 labels, step 90 of 90"
    assert resumed.model.weights() == whole.model.weights()
    for name in ("guesses", "queries"):
        pd.testing.assert_frame_equal(resumed.tables[name], whole.tables[name])


def test_a_filter_without_positions_says_that_it_did_nothing(tmp_path, workspace):
    for number in range(30):
        write_image(tmp_path / "in" / "ab"[number % 2] / f"{number}.png", number)
    api.import_dataset(tmp_path / "in", name="wafers")
    run = run_inline(QUICK_SIMULATION | {"start": 6, "seeds": 1, "filter": {"scope": "wafer"}})
    assert "did nothing: the data set has no positions" in api.report(run.id)["html"]
