"""`serve --detach` on a cluster that starts from zero, with Ray's real autoscaler."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import requests
import torch

from tests.benchmarks.load import load
from tests.farm.autoscaler import autoscaled
from tests.helpers import background, command, free_port, wait_for

pytestmark = pytest.mark.slow

DEPLOY = "from defectfarm import api; api.deploy(port={}, idle_seconds=5)"


def test_it_grows_the_cluster_with_the_load_and_lets_it_shrink(promoted, manifest, tmp_path):
    image, port = (manifest.parent / pd.read_csv(manifest).image[0]).read_bytes(), free_port()
    url = f"http://127.0.0.1:{port}/v1/models/wafers/predict?pixel_x=48&pixel_y=48"
    with autoscaled(tmp_path, {"CPU": 1, "GPU": 1, "max_workers": 2}) as cluster:
        environment = os.environ | cluster.environment

        def deploy():
            with background([sys.executable, "-c", DEPLOY.format(port)], env=environment) as job:
                assert job.wait(300) == 0

        def has_grown():
            assert set(load(url, image, {}, 2, 32)[:, 0]) == {200}
            return len(cluster.workers()) == 2

        assert not cluster.workers()
        deploy()
        assert requests.post(url, image).ok
        assert len(cluster.workers()) == 1
        wait_for(has_grown)
        wait_for(lambda: len(cluster.workers()) == 1, 180)

        with ThreadPoolExecutor(1) as pool:
            updating = pool.submit(deploy)
            wait_for(lambda: requests.post(url, image).raise_for_status() or updating.done(), 300)
        updating.result()
        assert requests.post(url, image).ok

        assert command("serve", "--stop", env=environment).returncode == 0
        wait_for(lambda: not cluster.workers())


def test_replicas_that_never_come_are_named_and_given_up(promoted, tmp_path):
    with autoscaled(tmp_path, {"CPU": 1, "max_workers": 1}) as cluster:
        options = ["--replicas", 2, "--wait-minutes", 0.25, "--port", free_port()]
        result = command("serve", "--detach", *options, env=os.environ | cluster.environment)
        assert result.returncode == 1
        assert (
            "Waiting up to 0.25 minutes for the cluster to run 2 replicas of 1 CPU" in result.stderr
        )
        assert "waited 0.25 minutes for 2 replicas of 1 CPU, and got" in result.stderr
        wait_for(lambda: not cluster.workers())


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU must be missing")
def test_a_gpu_that_cannot_be_used_stops_it_with_the_cause(promoted, tmp_path, monkeypatch):
    monkeypatch.setenv("DEFECTFARM_PRETEND_GPUS", "0")
    with autoscaled(tmp_path, {"CPU": 1, "max_workers": 0}, num_cpus=1, num_gpus=1) as cluster:
        environment = os.environ | cluster.environment
        result = command("serve", "--detach", "--gpus", 0.5, "--port", free_port(), env=environment)
        assert result.returncode == 1
        assert "cannot be used" in result.stderr
        assert "`--gpus 0` serves on CPUs" in result.stderr
        assert "Traceback" not in result.stderr
