"""Jobs beside other work that holds part of the cluster."""

import os
import subprocess
import sys

import pytest

from defectfarm import api
from defectfarm.errors import NoRoomError
from defectfarm.farm.actors import run_on_actors
from defectfarm.farm.autoscaler import requested
from defectfarm.farm.preflight import preflight
from defectfarm.farm.trainers import run_on_train
from defectfarm.farm.tuning import run_on_tune
from tests.helpers import QUICK_SWEEP, QUICK_TRAINING, assignment

IN_VAIN = r"Waited 0.03 min in vain for .* of 1 CPU.* 0 of the cluster's 2 CPUs"
IMPATIENT = {"wait_minutes": 0.03}


def test_a_job_says_what_it_waits_for_and_gives_up_in_time(ray_cluster, wafers, capsys):
    with requested([{"CPU": 2}]) as other_work:
        assert other_work.wait(60)
        with pytest.raises(NoRoomError, match=IN_VAIN):
            api.run(QUICK_TRAINING | IMPATIENT)
    assert "Waiting up to 0.03 min for 1 worker of 1 CPU." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("job", "executor"),
    [
        (QUICK_TRAINING, lambda work, room: run_on_actors(work, work.unfinished(), room)),
        (QUICK_SWEEP, run_on_tune),
        pytest.param(
            QUICK_TRAINING | {"workers": 2},
            lambda work, room: run_on_train(work, work.unfinished(), room),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["actors", "tune", "train"],
)
def test_a_job_that_loses_its_place_gives_up_too(ray_cluster, wafers, job, executor):
    work = assignment(job | IMPATIENT)
    allocation = preflight(work.job, work.dataset, only_check=True)
    with requested([{"CPU": 2}]) as other_work:
        assert other_work.wait(60)
        with pytest.raises(NoRoomError, match=IN_VAIN):
            executor(work, allocation)


def test_training_runs_beside_an_actor_that_holds_a_quarter_of_the_only_gpu(pairs):
    program = """
import ray
from defectfarm import api
from defectfarm.farm.startup import private_ray

@ray.remote(num_cpus=0, num_gpus=0.25)
class Holder:
    def gpus(self):
        return ray.get_gpu_ids()

with private_ray(num_cpus=1, num_gpus=1):
    holder = Holder.remote()
    assert ray.get(holder.gpus.remote())
    api.run(kind="train", dataset="pairs", model="mlp", size=16, epochs=1, wait_minutes=2)
"""
    ended = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"DEFECTFARM_PRETEND_GPUS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ended.returncode == 0, ended.stderr
    assert "1 worker of 1 CPU and 0.75 GPU" in ended.stderr
