"""`ray job submit` against a real head, from an environment that has only ray[default]."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.helpers import ROOT, background, free_port

CLIENT = ROOT / ".venv/client/bin"


@pytest.fixture(scope="module")
def head(tmp_path_factory, ray_cluster):
    """Beside another Ray, which its jobs must not join."""
    folder = tmp_path_factory.mktemp("head")
    port = free_port()
    environment = os.environ | {
        "DEFECTFARM_HOME": str(folder / "workspace"),
        "CONNECTIONS_LOG": str(folder / "connections"),
        "PYTHONPATH": str(Path(__file__).parent / "guard"),
    }
    line = [sys.executable, ROOT / "cluster/local_head.py", "--port", str(port)]
    with background(line, env=environment, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip().partition("=")[2], folder


def submit(head, *arguments):
    options = ["--working-dir", ".", "--runtime-env", "jobs/runtime-env.yaml"]
    quietly = ["--logging-level", "error", "job", "submit", "--log-style", "pretty"]
    line = [CLIENT / "ray", *quietly, *options, "--", "python", "-m", "defectfarm", *arguments]
    environment = os.environ | {"RAY_API_SERVER_ADDRESS": head[0], "PYTHONPATH": ""}
    return subprocess.run(
        line, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
    )


def farm(head, *arguments, **options):
    line = [CLIENT / "python", ROOT / "cluster/submit.py", *arguments]
    environment = os.environ | {"RAY_API_SERVER_ADDRESS": head[0], "PYTHONPATH": ""}
    return subprocess.run(
        line, env=environment, capture_output=True, text=True, timeout=300, **options
    )


def test_the_client_has_neither_defectfarm_nor_torch():
    for package in ("defectfarm", "torch"):
        check = subprocess.run([CLIENT / "python", "-Ic", f"import {package}"], capture_output=True)
        assert b"ModuleNotFoundError" in check.stderr, "`make test` builds the client"


def test_import_run_and_fetch_the_report(head, manifest, tmp_path):
    assert "dataset: lot (synthetic)" in submit(head, "import", manifest, "--name", "lot").stdout
    job = submit(
        head,
        "run",
        "jobs/simulate.yaml",
        "dataset=lot",
        "size=16",
        "budget=40",
        "epochs=40",
        "seeds=2",
    )
    assert job.returncode == 0, job.stdout
    assert re.search(r"\[0:\d\d\] \d of 4 done", job.stdout)
    run = re.search(r"^run: (\S+)", job.stdout, re.M)[1]
    log = submit(head, "report", run, "--out", "-").stdout
    fetched = re.search(r"<!doctype html>.*</html>", log, re.S)[0]
    folder = head[1] / "workspace/runs" / run
    stored = (folder / "report.html").read_text()
    assert fetched == stored.encode("ascii", "xmlcharrefreplace").decode()

    copied = farm(head, "fetch", run, "--out=my results", "--json", cwd=tmp_path)
    assert (copied.returncode, copied.stderr) == (0, "")
    files = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    assert json.loads(copied.stdout) == {"out": "my results", "files": sorted(files)}
    assert {file.name: file.read_bytes() for file in (tmp_path / "my results").iterdir()} == files


def test_a_failed_job_exits_non_zero_with_one_message(head):
    job = farm(head, "run", "jobs/train.yaml", "dataset=nowhere")
    assert (job.returncode, job.stdout) == (1, "")
    assert re.fullmatch("Error: There is no data set named 'nowhere'.*\n", job.stderr)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (".", "is not an empty folder"),
        ("no/file", "There is no folder no"),
        ("new", "Failed to connect"),
    ],
)
def test_what_cannot_be_submitted_is_one_line(out, message, tmp_path):
    (tmp_path / "mine").touch()
    job = farm([f"http://127.0.0.1:{free_port()}"], "fetch", "run", "--out", out, cwd=tmp_path)
    assert job.returncode == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", job.stderr)


def test_an_output_that_would_vanish_with_the_upload_is_refused(head, manifest):
    job = submit(head, "predict", "wafers", manifest, "--out", "answers.csv")
    assert job.returncode != 0
    assert "answers.csv would vanish with this job's upload. Write to an absolute" in job.stdout


@pytest.mark.slow
def test_an_endpoint_outlives_the_job_that_deployed_it(head, promoted, shared_workspace):
    shutil.copytree(shared_workspace / "models/wafers", head[1] / "workspace/models/wafers")
    port = str(free_port())
    deployed = submit(head, "serve", "--detach", "--port", port)
    assert deployed.returncode == 0, deployed.stdout
    assert requests.get(f"http://127.0.0.1:{port}/v2/models/wafers/ready").json()["ready"]
    assert submit(head, "serve", "--stop").returncode == 0
    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://127.0.0.1:{port}/v2")


def test_the_head_and_its_jobs_connect_only_to_loopback(head):
    hosts = set((head[1] / "connections").read_text().split())
    assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::1", "localhost"}
