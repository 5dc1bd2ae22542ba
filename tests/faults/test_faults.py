"""What dies in the night, and what is found in the morning."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from defectfarm import api
from defectfarm.workspace.runs import Run
from tests.faults.testbed import finished, wait_for_a_checkpoint
from tests.helpers import (
    QUICK_SIMULATION,
    QUICK_SWEEP,
    QUICK_TRAINING,
    ROOT,
    free_port,
    needs_namespaces,
    run_inline,
    wait_for,
)

pytestmark = pytest.mark.slow

EAGER = {"checkpoint_seconds": 0, "model": "mlp", "size": 16}
SIMULATION = QUICK_SIMULATION | EAGER | {"epochs": 150, "seeds": 3}
SWEEP = QUICK_SWEEP | EAGER | {"epochs": 100, "trials": 10}
CPU_NODE, GPU_NODE = {"num_cpus": 1}, {"num_cpus": 2, "num_gpus": 1}


def curves(run):
    return (run.folder / "curves.parquet").read_table().drop(columns="seconds")


def records(run):
    """They hold the time at which they were written, so a unit that ran again would differ."""
    return {unit.name: unit for unit in run.finished_units()}


def assert_resumes(testbed, run, units):
    before = records(run)
    assert 0 < len(before) < units
    finished(testbed.launch("--resume", run.id))
    after = records(run)
    assert len(after) == units
    assert {name: after[name] for name in before} == before
    assert api.show("runs", run.id)["status"] == "finished"


def test_a_simulation_outlives_an_actor_and_a_node_with_the_same_curves(testbed):
    testbed.start(GPU_NODE, GPU_NODE)
    driver, run = testbed.begin(SIMULATION | {"gpus_per_worker": 1})
    wait_for_a_checkpoint(run)
    wait_for(lambda: testbed.workers("UnitRunner.run"))[0].kill()
    wait_for(run.finished_units)
    testbed.change("remove")
    assert len(run.finished_units()) < 6
    undisturbed = run_inline(SIMULATION)
    finished(driver)
    pd.testing.assert_frame_equal(curves(run), curves(undisturbed))


def test_training_outlives_a_worker_with_the_same_weights(testbed):
    testbed.start(CPU_NODE, CPU_NODE)
    job = QUICK_TRAINING | EAGER | {"epochs": 100, "workers": 2}
    driver, run = testbed.begin(job)
    wait_for_a_checkpoint(run)
    testbed.workers("RayTrainWorker")[0].kill()
    assert not run.finished_units()
    finished(driver)
    undisturbed = Run.open(finished(testbed.launch(testbed.job_file(job)))["run"])
    first, second = (r.unit_folder("seed0") / "model.safetensors" for r in (run, undisturbed))
    assert first.read_bytes() == second.read_bytes()


def test_a_sweep_outlives_a_trial_a_node_and_its_driver(testbed):
    testbed.start(GPU_NODE, CPU_NODE | {"num_gpus": 1})
    driver, run = testbed.begin(SWEEP | {"trials": 16, "gpus_per_worker": 0.5})
    wait_for(lambda: len(testbed.workers("ImplicitFunc")) == 3)  # two share a GPU
    wait_for_a_checkpoint(run)
    testbed.workers("ImplicitFunc")[0].kill()
    wait_for(lambda: len(run.finished_units()) >= 3)
    testbed.change("remove")
    wait_for(lambda: len(run.finished_units()) >= 10 and run.is_finished("trial-0000"))
    driver.kill()
    driver.wait()
    wait_for(lambda: run.state().status == "interrupted")
    assert "Partial result: the sweep&#39;s status is interrupted" in api.report(run.id)["html"]
    assert_resumes(testbed, run, 16)
    assert set((run.folder / "trials.parquet").read_table().state) == {"complete"}


def test_a_simulation_resumes_on_a_new_cluster_after_the_head_is_lost(testbed):
    testbed.start(CPU_NODE, CPU_NODE)
    driver, run = testbed.begin(SIMULATION)
    wait_for(run.finished_units)
    testbed.kill_cluster()
    undisturbed = run_inline(SIMULATION)
    assert driver.wait(120) != 0
    testbed.start(CPU_NODE, CPU_NODE)
    assert_resumes(testbed, run, 6)
    pd.testing.assert_frame_equal(curves(run), curves(undisturbed))


def test_a_sweep_resumes_after_ray_job_stop(testbed):
    port = free_port()
    testbed.start(CPU_NODE, CPU_NODE, include_dashboard=True, dashboard_port=port)
    earlier = {run.id for run in Run.all()}

    def ray_job(*arguments):
        line = [Path(sys.executable).with_name("ray"), "job", *arguments]
        address = {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}"}
        subprocess.run(line, env=os.environ | address, check=True, timeout=120)

    entrypoint = ["python", "-m", "defectfarm", "run", testbed.job_file(SWEEP | {"trials": 14})]
    ray_job("submit", "--no-wait", "--submission-id", "night", "--", *entrypoint)
    [run] = wait_for(lambda: [run for run in Run.all() if run.id not in earlier])
    wait_for(run.finished_units)
    ray_job("stop", "night")
    wait_for(lambda: run.state().status == "interrupted")
    assert_resumes(testbed, run, 14)


def test_an_unshared_workspace_is_found(testbed, manifest, monkeypatch):
    for name in ("here", "there"):
        (testbed.folder / name).mkdir()
    testbed.start(CPU_NODE | {"cwd": str(testbed.folder / "there")})
    job = testbed.job_file(QUICK_SIMULATION)
    monkeypatch.setenv("DEFECTFARM_HOME", str(testbed.folder / "here"))
    api.import_dataset(manifest, name="wafers")
    # The same address, which is another folder on each node.
    monkeypatch.setenv("DEFECTFARM_HOME", "file:///proc/self/cwd")
    log = testbed.launch(job, cwd=testbed.folder / "here").communicate()[1]
    assert re.fullmatch(r"Error: 2 of 2 nodes cannot see the workspace .*\n", log)
    assert [path.name for path in (testbed.folder / "here").iterdir()] == ["datasets"]


STORAGE_FAULT = """
mount -t tmpfs -o size=20m none "$DEFECTFARM_HOME" || exit
set -o pipefail
# The data sets and features that other tests have stored would fill this disk.
tar -cC "$1" --exclude features datasets/wafers | tar -xoC "$DEFECTFARM_HOME" || exit
farm() { "$PYTHON" -m defectfarm "$@"; }
farm run "$2" 2>"$3/log" &
until units=$(ls "$DEFECTFARM_HOME"/runs/*/units/*/unit.json 2>/dev/null); do sleep 0.1; done
sha256sum $units >"$3/sums"
eval "$FAULT"
wait $!; echo "exit $?"
sha256sum --quiet -c "$3/sums" && echo intact
eval "$REPAIR"
farm run --resume "$(ls "$DEFECTFARM_HOME/runs")" >/dev/null || exit
sha256sum --quiet -c "$3/sums" && echo resumed
"""


@pytest.mark.parametrize(
    ("job", "fault", "repair", "cause"),
    [
        (
            SIMULATION,
            "while kill -0 $!; do cat /dev/zero >>$DEFECTFARM_HOME/full; sleep 0.05; done",
            "rm $DEFECTFARM_HOME/full",
            "No space left",
        ),
        (
            SWEEP,
            "until mount -o remount,ro $DEFECTFARM_HOME; do :; done",
            "mount -o remount,rw $DEFECTFARM_HOME",
            "Read-only",
        ),
    ],
    ids=["full", "read-only"],
)
@needs_namespaces
def test_failing_storage_gives_a_clear_error_and_loses_nothing(
    testbed, shared_workspace, workspace, job, fault, repair, cause
):
    workspace.mkdir()
    line = [
        "unshare",
        "-rm",
        "bash",
        "-c",
        STORAGE_FAULT,
        "-",
        shared_workspace,
        testbed.job_file(job),
        testbed.folder,
    ]
    settings = {"PYTHON": sys.executable, "FAULT": fault, "REPAIR": repair}
    output = subprocess.run(
        line, env=os.environ | settings, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=400
    )
    log = (testbed.folder / "log").read_text()
    assert output.stdout.split("\n") == ["exit 1", "intact", "resumed", ""], log
    assert re.match(f"Error: Cannot write .*{cause}", log.splitlines()[-1])
    assert "Traceback" not in log


def test_ctrl_c_ends_a_training_and_its_private_ray(testbed):
    driver, run = testbed.begin(QUICK_TRAINING | EAGER | {"epochs": 100_000, "seeds": 2})
    wait_for_a_checkpoint(run)
    started = driver.children(recursive=True)
    driver.send_signal(signal.SIGINT)
    log = driver.communicate(timeout=120)[1]
    assert (run.state().status, driver.returncode, "Traceback" in log) == (
        "interrupted",
        130,
        False,
    )
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in started))
