"""Sweeps on real Ray Tune."""

import pandas as pd
import pytest
from ray import tune

from defectfarm import api
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.sweep.records import results
from defectfarm.farm.preflight import preflight
from defectfarm.farm.tuning import run_on_tune
from defectfarm.workspace.runs import Run
from tests.helpers import QUICK_SWEEP, assignment

pytestmark = pytest.mark.usefixtures("ray_cluster", "wafers")


def trials(result):
    return pd.read_parquet(result["path"] + "/trials.parquet")


@pytest.mark.slow
def test_a_sweep_ends_in_a_served_model_and_can_be_extended():
    job = QUICK_SWEEP | {
        "refit": True,
        "promote_as": "swept",
        "references": [{"learning_rate": 1e30}],
    }
    result = api.run(job, "trials=5")
    first = trials(result)
    assert first.state.tolist() == ["complete", "failed", "complete", "complete", "complete"]
    assert first.error[1].startswith("Training diverged")
    best = first.loc[first.macro_f1.idxmax()].fillna(0)
    assert (kept := load_job(result["path"] + "/best.yaml").resolved())["kind"] == "train"
    assert (kept["learning_rate"] or 0) == best.learning_rate
    model = api.show("models", "swept")
    assert model["origin"]["run"] == f"{result['run']}-trial-{best.number:04}"
    assert f"{result['run']} asked for it" in str(model["history"]), "and not its refit"
    assert model["scores"]["test"]["accuracy"] == result["metrics"]["refit"]["accuracy"]

    again = api.run(None, resume=result["run"])
    assert (again["model"], again["metrics"]) == (result["model"], result["metrics"])
    longer = trials(
        api.run(None, "trials=8", "refit=false", "promote_as=null", resume=result["run"])
    )
    kept = ["number", "learning_rate", "macro_f1", "seconds"]
    pd.testing.assert_frame_equal(longer[kept][:5], first[kept])
    assert longer.number.tolist() == list(range(8))


def test_asha_stops_bad_trials_early_and_says_so():
    search = {"learning_rate": {"choice": [1e-3, 1e-7, 1e-8]}}
    job = QUICK_SWEEP | {
        "search": search,
        "learning_rate": 1e-3,
        "asha": True,
        "seeds": 3,
        "epochs": 20,
    }
    result = api.run(job, "concurrent_trials=1")
    assert trials(result).state.tolist() == ["complete", "pruned", "pruned"]
    assert [len(unit.details["repeats"]) for unit in Run.open(result["run"]).finished_units()] == [
        3,
        1,
        1,
    ]


def test_tune_knows_each_trials_parameters_and_scores(monkeypatch):
    work = assignment(QUICK_SWEEP | {"trials": 2})
    known, fit = [], tune.Tuner.fit
    monkeypatch.setattr(
        tune.Tuner, "fit", lambda tuner: known.extend((r.config, r.metrics) for r in fit(tuner))
    )
    run_on_tune(work, preflight(work.job, work.dataset))
    stored = {result.number: result for result in results(work.run)}
    assert len(known) == 2
    for config, metrics in known:
        trial = stored[config["trial"]]
        assert config == {"trial": trial.number, **trial.params}
        assert metrics["macro_f1"] == trial.scores["macro_f1"]


@pytest.mark.slow
def test_a_sweep_goes_on_from_one_tuner_to_the_next(monkeypatch):
    monkeypatch.setattr("defectfarm.farm.tuning._TRIALS_A_TUNER", 2)
    assert trials(api.run(QUICK_SWEEP, "asha=true")).number.tolist() == [0, 1, 2]


def test_a_dry_run_gives_an_estimate_and_no_run():
    before = api.runs()
    result = api.run(QUICK_SWEEP, "trials=1000", dry_run=True)
    assert (result["trials"], result["workers"]) == (1000, "2 workers of 1 CPU each")
    assert result["estimated_seconds"] > 0
    assert [run["run"] for run in api.runs()["runs"]] == [run["run"] for run in before["runs"]]


@pytest.mark.slow
def test_a_trial_that_asks_for_two_workers_gets_ray_train():
    nested, inline = (
        trials(api.run(QUICK_SWEEP, "trials=1", "precision=float32", f"workers={n}"))
        for n in (2, 1)
    )
    assert nested.state.tolist() == ["complete"]
    assert nested.accuracy[0] == pytest.approx(inline.accuracy[0], abs=0.02)
