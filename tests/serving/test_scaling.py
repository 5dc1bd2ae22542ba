"""The shipped config through Serve's own command, and replicas that follow the load."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import requests
from ruamel.yaml import YAML

from tests.benchmarks.load import flooded, load, server, while_uploads_stall
from tests.helpers import ROOT, background, free_port, wait_for

pytestmark = pytest.mark.slow


def test_serve_deploy_takes_the_shipped_config_and_adds_a_replica_under_load(
    promoted, defect, tmp_path, monkeypatch
):
    monkeypatch.setenv("DEFECTFARM_API_KEY", key := "sixteen-or-more-characters")
    config, dashboard, port = YAML().load(ROOT / "serve/config.yaml"), free_port(), free_port()
    config["applications"][0]["args"]["port"] = port
    YAML().dump(config, tmp_path / "config.yaml")
    url = f"http://127.0.0.1:{port}/v1/models/wafers/predict?pixel_x=48&pixel_y=48"
    headers = {"Authorization": f"Bearer {key}"}

    def serve(*arguments):
        line = [
            Path(sys.executable).with_name("serve"),
            *arguments,
            "--address",
            f"http://127.0.0.1:{dashboard}",
        ]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    def has_scaled():
        assert set(load(url, defect[0], headers, 5, 24)[:, 0]) == {200}
        return "RUNNING: 2" in serve("status")

    line = [sys.executable, ROOT / "cluster/local_head.py", "--port", str(dashboard)]
    with background(line, stdout=subprocess.PIPE) as head:
        head.stdout.readline()
        serve("deploy", tmp_path / "config.yaml")
        wait_for(lambda: requests.post(url, defect[0], headers=headers), ignoring=OSError)
        assert requests.post(url, defect[0]).status_code == 401
        replies = flooded(f"http://127.0.0.1:{port}", defect[0], headers)
        assert replies == [{(200, None), (503, "1")}, (200, None)]
        assert while_uploads_stall(f"http://127.0.0.1:{port}", *defect, headers) == [200] * 3
        wait_for(has_scaled, 180)


def test_on_one_machine_a_new_replica_takes_over_standing_connections(promoted, defect):
    def is_working(process):
        return ":Endpoint" in "".join(process.cmdline()) and process.cpu_times().user > 8

    before = set(psutil.Process().children(True))
    with server("defectfarm", "serve") as address:
        url = f"{address}/v1/models/wafers/predict?pixel_x=48&pixel_y=48"
        assert set(load(url, defect[0], {}, 75)[:, 0]) == {200}
        assert sum(map(is_working, set(psutil.Process().children(True)) - before)) >= 2
