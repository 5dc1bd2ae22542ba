import shutil
import threading

import pytest
import torch

from defectfarm import api
from defectfarm.errors import UserError
from defectfarm.experiments.estimate import estimate
from defectfarm.experiments.loading import load_job
from defectfarm.experiments.stored_runs import resumable
from defectfarm.training.context import TrainContext
from defectfarm.workspace.runs import RunState
from tests.helpers import (
    QUICK_COMPARISON,
    QUICK_SIMULATION,
    QUICK_SWEEP,
    QUICK_SYNTHESIS,
    QUICK_TRAINING,
    assignment,
    finish_inline,
    run_inline,
    write_image,
)


def interrupted(values):
    work = assignment(values)
    work.run.set_state(RunState(status="interrupted"))
    return work.run


@pytest.mark.parametrize(
    "job",
    [
        QUICK_TRAINING | {"epochs": 10, "size": 16},
        QUICK_SYNTHESIS | {"classes": "excess", "real_defects": None},
        QUICK_COMPARISON | {"epochs": 60, "size": 16},
        QUICK_COMPARISON | {"recognisers": "autoencoder_mlp", "epochs": 2},
        QUICK_COMPARISON | {"recognisers": "autoencoder_mlp", "epochs": 1},
        {
            "kind": "cluster",
            "dataset": "epoxy",
            "recogniser": "autoencoder_kmeans",
            "size": 16,
            "epochs": 3,
        },
    ],
    ids=lambda job: job["kind"],
)
def test_a_unit_that_is_cut_off_loses_nothing_before_its_checkpoint(
    wafers, epoxy, job, monkeypatch
):
    def models(run):
        files = (file for unit in (run.folder / "units").children() for file in unit.children())
        return [file.read_bytes() for file in files if file.name.endswith(".safetensors")]

    save, saves, dies_at = TrainContext.save_if_due, [], [None]

    def counted(worker, state):
        save(worker, state)
        saves.append(1)
        if len(saves) == dies_at[0]:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainContext, "save_if_due", counted)
    whole, needed = run_inline(job), len(saves)
    work, dies_at[0] = assignment(job | {"checkpoint_seconds": 0}), needed + max(1, needed - 1)
    with pytest.raises(KeyboardInterrupt):
        finish_inline(work)
    assert models(finish_inline(work)) == models(whole) != []
    assert len(saves) == 2 * needed > 2


def test_a_changed_job_is_refused_and_a_longer_sweep_is_not(wafers):
    run = interrupted(QUICK_SIMULATION)
    assert resumable(run, load_job(QUICK_SIMULATION, ["workers=2"])).job.workers == 2
    with pytest.raises(UserError, match=r"filter.eps was 10.0 and is now 3.0"):
        resumable(run, load_job(QUICK_SIMULATION, ["filter.eps=3"]))
    sweep = interrupted(QUICK_SWEEP)
    assert resumable(sweep, load_job(QUICK_SWEEP, ["trials=50"])).job.planned_trials == 50
    with pytest.raises(UserError, match=r"job.epochs was"):
        resumable(sweep, load_job(QUICK_SWEEP, ["epochs=9"]))


def test_a_run_keeps_its_version_of_the_data_and_refuses_a_replacement(
    manifest, workspace, tmp_path
):
    first = api.import_dataset(manifest, name="wafers", unit="mm")["version"]
    run = interrupted(QUICK_TRAINING)
    write_image(tmp_path / "new.png")
    assert api.import_dataset(tmp_path / "new.png", name="wafers", add=True)["version"] != first
    assert resumable(run, load_job(QUICK_TRAINING)).dataset.record.version == first
    shutil.rmtree(workspace / "datasets/wafers")
    api.import_dataset(manifest, name="wafers")
    with pytest.raises(UserError, match="has been replaced"):
        resumable(run, load_job(QUICK_TRAINING))


def test_a_run_whose_heart_still_beats_is_not_taken_over(wafers):
    work = assignment(QUICK_TRAINING)
    threading.Timer(1, lambda: work.run.set_state(RunState(status="running"))).start()
    with pytest.raises(UserError, match="still running"):
        resumable(work.run, work.job)


def test_an_estimate_extrapolates_and_writes_nothing(wafers, shared_workspace, monkeypatch):
    monkeypatch.setattr("defectfarm.experiments.estimate._SECONDS_A_PROBE", 0)
    ticks = iter(range(10**6))
    monkeypatch.setattr("defectfarm.experiments.estimate.perf_counter", lambda: next(ticks))
    before = set(shared_workspace.rglob("*"))
    job = load_job(
        QUICK_TRAINING | {"model": "mlp", "epochs": 500, "batch_size": 1000, "size": 4, "seeds": 3}
    )
    found = estimate(job, wafers, torch.device("cpu"))
    assert (found.seconds, found.is_lower_bound) == (pytest.approx(3 * 500 / 50), False)
    assert set(shared_workspace.rglob("*")) == before
