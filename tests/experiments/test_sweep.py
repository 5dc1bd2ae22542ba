"""Without Ray: the search, the trials and the report."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
import requests
import torch
from hypothesis import given
from hypothesis import strategies as st

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.evaluation.curves import elbow
from defectfarm.experiments import train
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.sweep import records
from defectfarm.experiments.sweep.search import Search
from defectfarm.experiments.sweep.trial import run_trial
from tests.helpers import (
    QUICK_COMPARISON,
    QUICK_SWEEP,
    QUICK_SYNTHESIS,
    ROOT,
    assignment,
    background,
    free_port,
    wait_for,
)


def execute(work, unit, milestone):
    work.execute(unit, torch.device("cpu"), milestone=milestone)


def swept(values, most=math.inf, report=lambda share, result: None):
    work = assignment(values)
    search = Search(work.job, work.run)
    while not search.is_over and len(records.results(work.run)) < most:
        search.tell(run_trial(work, search.ask(), execute, report))
    return work


def params(work):
    return [result.params for result in records.results(work.run)]


def test_every_kind_of_range_is_searched_after_the_base_job_and_the_references(wafers):
    search = {
        "learning_rate": {"log": ["1e-4", "1e-2"]},
        "weight_decay": {"float": [0, 0.1]},
        "crop": {"integer": [20, 40]},
        "class_weights": {"choice": ["true", "false"]},
    }
    work = swept(QUICK_SWEEP | {"search": search, "references": [{"crop": 90}], "trials": 12})
    base, reference, *drawn = params(work)
    assert base == {
        "learning_rate": None,
        "weight_decay": None,
        "crop": "auto",
        "class_weights": True,
    }
    assert reference == base | {"crop": 90}
    assert all(space.holds(trial[key]) for trial in drawn for key, space in work.job.search.items())
    assert len({trial["learning_rate"] for trial in drawn}) == 10
    assert (work.run.folder / "trials").children() == [], "disk use is bounded"
    report = api.report(work.run.id)["html"]
    assert "Importance" in report
    assert "the commonest class" in report


def test_a_small_grid_is_run_once_through_with_folds(wafers):
    work = swept(
        QUICK_SWEEP
        | {
            "crop": 32,
            "search": {"crop": {"choice": [16, 32, 64]}},
            "folds": 3,
            "seeds": 2,
            "trials": 9,
        }
    )
    assert params(work) == [{"crop": 32}, {"crop": 16}, {"crop": 64}]
    first = records.results(work.run)[0]
    assert first.scores["accuracy"] == pytest.approx(
        np.mean([r["accuracy"] for r in first.repeats])
    )
    assert len(first.repeats) == 6
    assert "elbow is at crop=" in api.report(work.run.id)["html"]


@given(st.integers(2, 6), st.integers(0, 99))
def test_folds_divide_no_wafer_and_hold_no_test_image(wafers, folds, seed):
    tables = [
        visible.table
        for visible in load_job(QUICK_SWEEP | {"folds": folds, "seed": seed}).fold_datasets(wafers)
    ]
    assert (
        sum(table.split == "validation" for table in tables) == (wafers.table.split != "test")
    ).all()
    for table in tables:
        assert (table.groupby("wafer").split.nunique() == 1).all()
        assert ((table.split == "sealed") == (wafers.table.split == "test")).all()


@pytest.mark.parametrize(
    "job",
    [
        QUICK_SWEEP,
        QUICK_SWEEP | {"of": "simulate", "budget": 40},
        QUICK_COMPARISON
        | {"kind": "sweep", "of": "compare", "search": {"real_share": {"float": [0, 0.9]}}},
        QUICK_SYNTHESIS
        | {
            "kind": "sweep",
            "of": "synthesize",
            "folds": 2,
            "real_defects": None,
            "classes": "excess",
            "search": {"generator.alpha": {"float": [1, 2]}},
        },
    ],
    ids=lambda job: job["of"],
)
def test_any_kind_can_be_swept_and_no_objective_reads_test_data(wafers, epoxy, job, monkeypatch):
    def scores():
        [result] = records.results(swept(job | {"trials": 1}).run)
        assert result.state == "complete", result.error
        return result.repeats

    honest, pixels = scores(), Dataset.pixels
    is_test = (Dataset.open(job["dataset"]).table.split == "test").to_numpy()[:, None, None, None]
    monkeypatch.setattr(Dataset, "pixels", lambda *given: np.where(is_test, 0, pixels(*given)))
    assert scores() == honest


def test_a_trial_that_raises_or_gives_nan_is_reported_and_the_rest_go_on(wafers, monkeypatch):
    scores = train.held_out_scores
    calls = iter(range(9))

    def sometimes(*arguments):
        return [
            scores,
            lambda *_: {"validation": {"macro_f1": math.nan}},
            lambda *_: 1 / 0,
            scores,
        ][next(calls)](*arguments)

    monkeypatch.setattr(train, "held_out_scores", sometimes)
    work = swept(QUICK_SWEEP | {"trials": 4})
    assert [result.state for result in records.results(work.run)] == [
        "complete",
        "failed",
        "failed",
        "complete",
    ]
    html = api.report(work.run.id)["html"]
    assert "The objective macro_f1 is nan" in html
    assert "ZeroDivisionError" in html


def test_a_resumed_search_reruns_what_was_cut_off_and_repeats_nothing(wafers):
    work = swept(QUICK_SWEEP | {"trials": 7}, most=3)
    cut_off = Search(work.job, work.run).ask()
    assert "Partial result" in api.report(work.run.id)["html"]
    assert not (work.run.folder / "trials.parquet").exists()
    search = Search(work.job, work.run)
    while not search.is_over:
        search.tell(run_trial(work, search.ask(), execute, None))
    assert params(work)[3] == cut_off.params
    assert len({trial["learning_rate"] for trial in params(work)}) == len(params(work)) == 7


def test_a_time_budget_ends_the_sweep_and_holds_across_resumptions(wafers):
    work = swept(QUICK_SWEEP | {"trials": None, "hours": 1e-9})
    assert len(params(work)) == 1
    assert Search(work.job, work.run).is_over
    assert not Search(load_job(work.job.resolved(), ["hours=1"]), work.run).is_over


@pytest.mark.parametrize(
    ("changes", "shares"),
    [({"seeds": 9}, [1 / 9, 1 / 3]), ({"of": "simulate", "budget": 60}, [1 / 4, 2 / 4])],
)
def test_asha_is_told_scores_at_its_rungs(wafers, changes, shares):
    told = []
    swept(
        QUICK_SWEEP | changes | {"asha": True, "trials": 1},
        report=lambda share, result: told.append(share),
    )
    assert told == pytest.approx(shares)


def test_the_study_opens_in_optuna_dashboard_with_its_front(wafers):
    goals = {
        "objectives": {"accuracy": "max", "size": "min"},
        "search": {"size": {"choice": [16, 8, 4]}},
    }
    work = swept(QUICK_SWEEP | goals)
    assert "Pareto front" in api.report(work.run.id)["html"]
    port = free_port()
    dashboard = [
        Path(sys.executable).with_name("optuna-dashboard"),
        str(work.run.folder / "study.log"),
    ]
    with background([*dashboard, "--port", str(port), "--quiet"]):
        study = wait_for(
            lambda: requests.get(f"http://127.0.0.1:{port}/api/studies/0"), ignoring=OSError
        ).json()
    assert [trial["values"][1] for trial in study["trials"]] == [16, 8, 4]
    assert 4 in [trial["values"][1] for trial in study["best_trials"]]


def test_the_elbow_is_where_gains_level_off():
    assert elbow(np.array([10, 20, 30, 60, 90]), np.array([0.5, 0.8, 0.9, 0.91, 0.7])) == 30
    assert elbow(np.array([1, 2, 3]), np.array([0.1, 0.2, 0.9])) == 3


def test_overrides_reach_the_job_and_the_search():
    overrides = [
        "epochs=2",
        "filter.refill=false",
        "search.filter.eps={log: [1, 2]}",
        "search.filter.scope=null",
    ]
    job = load_job(ROOT / "jobs/sweep-dbscan.yaml", overrides)
    active = job.base.active
    assert (job.base.resolved()["epochs"], active.filter.refill, active.budget) == (2, False, 300)
    assert (job.search["filter.eps"].log, "filter.scope" in job.search) == ((1, 2), False)
    assert load_job(job.resolved()).resolved() == job.resolved()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("trails=3", "Did you mean 'trials'"),
        ("search.epoch={integer: [1, 2]}", "Did you mean 'epochs'"),
        ("search.epochs={integer: [0, 2]}", "epochs: Input should be greater"),
        ("search.epochs={integer: [5, 2]}", "lower end first"),
        ("search.dataset={choice: [a, b]}", "dataset cannot be searched"),
        ("objectives={test_accuracy: max}", "unknown objective 'test_accuracy'"),
        ("of=sweep", "unknown kind 'sweep'"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_it_starts(override, cause):
    with pytest.raises(UserError, match=cause):
        load_job(QUICK_SWEEP, [override])
