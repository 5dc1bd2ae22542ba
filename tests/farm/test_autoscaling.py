"""Commands on a cluster that starts from zero, under Ray's real autoscaler."""

import json
import os

import pytest

from defectfarm import api
from defectfarm.settings import to_yaml
from defectfarm.workspace.runs import Run
from tests.farm.autoscaler import autoscaled
from tests.helpers import QUICK_SWEEP, QUICK_SYNTHESIS, TINY_JOBS, command, wait_for

TRAINING = TINY_JOBS["train"] | {"model": "mlp"}
MEETING = TRAINING | {"model": "tests.farm.failing_models:WaitsForAnotherNode"}
SWEEP = QUICK_SWEEP | {"dataset": "pairs", "epochs": 1, "trials": 2}
CPU_NODES = {"CPU": 1, "max_workers": 2}
GPU_NODES = CPU_NODES | {"GPU": 1}

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pairs")]


def on(cluster, *arguments):
    return command(*arguments, "--json", env=os.environ | cluster.environment)


def launched(cluster, job, *options):
    file = cluster.head_cache.with_name("job.yaml")
    file.write_bytes(to_yaml(job))
    return on(cluster, "run", file, *options)


def result(ended):
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def assert_only_coordinated(cluster):
    assert not list(cluster.head_cache.glob("*"))
    wait_for(lambda: not cluster.workers())


def test_a_job_grows_the_cluster_ends_on_a_worker_and_lets_it_shrink(tmp_path):
    with autoscaled(tmp_path, GPU_NODES) as cluster:
        ended = launched(cluster, TRAINING | {"promote_as": "from-zero"})
        assert result(ended)["model"]["name"] == "from-zero"
        assert "1 worker of 1 CPU and 0.75 GPU" in ended.stderr
        assert_only_coordinated(cluster)


def test_every_kind_of_job_finishes_from_zero(tmp_path, epoxy):
    jobs = [*TINY_JOBS.values(), QUICK_SYNTHESIS | {"classes": "excess"}, SWEEP | {"refit": True}]
    assert len({job["kind"] for job in jobs}) == 7
    with autoscaled(tmp_path, GPU_NODES | {"max_workers": 1}) as cluster:
        for job in jobs:
            assert Run.open(result(launched(cluster, job))["run"]).state().status == "finished"
            assert_only_coordinated(cluster)


@pytest.mark.parametrize("job", [{"seeds": 2}, SWEEP], ids=["actors", "tune"])
def test_a_job_uses_a_node_that_arrives_after_it_began(tmp_path, monkeypatch, job):
    monkeypatch.setenv("MEETING_PLACE", str(tmp_path / "nodes"))
    with autoscaled(tmp_path, CPU_NODES) as cluster:
        ended = launched(cluster, MEETING | job | {"model": MEETING["model"]})
        result(ended)
        assert "1 worker of 1 CPU, and more as nodes arrive" in ended.stderr
        assert len(list((tmp_path / "nodes").iterdir())) >= 2
        assert_only_coordinated(cluster)


def test_a_team_gets_gpu_nodes_where_there_are_both_kinds(tmp_path):
    with autoscaled(tmp_path, CPU_NODES, GPU_NODES, idle_seconds=20) as cluster:
        ended = launched(cluster, TRAINING | {"workers": 2})
        assert api.show("runs", result(ended)["run"])["status"] == "finished"
        assert "2 workers of 1 CPU and 0.75 GPU each" in ended.stderr


def test_neither_a_dry_run_nor_a_hopeless_job_adds_a_node(tmp_path):
    with autoscaled(tmp_path, CPU_NODES) as cluster:
        assert result(launched(cluster, TRAINING, "--dry-run"))["waits_for_autoscaler"]
        refusal = launched(cluster, TRAINING | {"workers": 3}).stderr
        assert "3 workers of 1 CPU each, and this cluster can never hold" in refusal
        assert not cluster.workers(alive=False)


def test_a_promotion_gets_a_worker(tmp_path, trained):
    with autoscaled(tmp_path, CPU_NODES) as cluster:
        assert result(on(cluster, "promote", trained.id, "--as", "off-head"))["name"] == "off-head"
        assert cluster.workers(alive=False)
        assert_only_coordinated(cluster)
