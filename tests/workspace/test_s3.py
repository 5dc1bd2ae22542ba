"""Against a real S3 server on loopback."""

import json
import os
import signal
import subprocess
import sys

import pytest
import requests
import torch

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import StorageError, UserError
from defectfarm.settings import to_yaml
from defectfarm.workspace.storage import home
from tests.console.engineer import started
from tests.faults.testbed import Testbed, finished
from tests.helpers import (
    QUICK_SIMULATION,
    QUICK_SWEEP,
    QUICK_TRAINING,
    ROOT,
    assignment,
    background,
    command,
    free_port,
    run_inline,
    wait_for,
)


@pytest.fixture
def bucket(manifest, monkeypatch):
    address = f"http://127.0.0.1:{(port := free_port())}"
    settings = {
        "DEFECTFARM_HOME": f"s3://fab-{port}/farm",
        "AWS_ENDPOINT_URL": address,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    line = [sys.executable, "-m", "tests.workspace.faulty_s3", str(port)]
    with background(line, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        wait_for(lambda: requests.put(f"{address}/fab-{port}"), ignoring=OSError)
        yield server


def fail(seconds, only=""):
    requests.put(
        f"{os.environ['AWS_ENDPOINT_URL']}/fault", params={"seconds": seconds, "only": only}
    )


INTERRUPTED_WRITE = """
import signal, sys
from defectfarm.workspace.storage import home
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # as in a Ray session
(home() / "slow.json").write_bytes(b"new")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_write_leaves_a_whole_file(bucket, number):
    (home() / "slow.json").write_bytes(b"old")
    bucket.stdout.readline()
    with background([sys.executable, "-c", INTERRUPTED_WRITE], stderr=subprocess.DEVNULL) as writer:
        bucket.stdout.readline()
        writer.send_signal(number)
        assert writer.wait(60) != 0
    assert (home() / "slow.json").read_bytes() in (b"old", b"new")


def test_a_write_whose_content_is_refused_leaves_the_old_file(bucket):
    (home() / "a.json").write_bytes(b"old")
    fail(600, "partNumber")
    with pytest.raises(StorageError, match="Cannot write"):
        (home() / "a.json").write_bytes(b"new")
    assert (home() / "a.json").read_bytes() == b"old"


def test_an_import_reaches_a_bucket_that_was_set_after_an_earlier_import(
    manifest, workspace, request, monkeypatch
):
    monkeypatch.setattr("defectfarm.data.ingest.scanning._SECONDS_A_PROCESS", 1e-9)
    monkeypatch.setattr("defectfarm.data.ingest.scanning.cores", lambda: 2)
    # Should the processes be kept, they find no server there and call nowhere else.
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    api.import_dataset(manifest, name="on-disk")
    request.getfixturevalue("bucket")
    api.import_dataset(manifest, name="wafers")
    stored = Dataset.open("wafers")
    assert set(stored.table.frame) == {f for s in set(stored.table.shard) for f in stored.files(s)}


def test_a_unit_needs_no_progress_line_and_waits_to_store_its_result(bucket, manifest):
    api.import_dataset(manifest, name="wafers")
    work = assignment(QUICK_TRAINING | {"model": "svm", "size": 8, "seeds": 2})
    for unit, failing in zip(work.unfinished(), ["progress", "unit.json"], strict=True):
        fail(10, failing)
        work.execute(unit, torch.device("cpu"))
        assert work.run.is_finished(unit.name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        QUICK_SIMULATION | {"seeds": 3},
        QUICK_SWEEP | {"trials": 8, "refit": True, "promote_as": "model"},
        QUICK_TRAINING | {"workers": 2, "seeds": 3, "checkpoint_seconds": 0},
    ],
    ids=["actors", "tune", "train"],
)
def test_a_run_outlasts_an_outage_of_two_minutes(bucket, manifest, tmp_path, job):
    api.import_dataset(manifest, name="wafers")
    with Testbed(tmp_path) as testbed:
        driver, run = testbed.begin(job | {"epochs": 20})
        wait_for(run.finished_units)
        fail(120)
        result = finished(driver)
    assert run.state().status == "finished"
    assert result["metrics"].get("trials", {}).get("failed", 0) == 0


def test_the_commands_that_need_no_ray(bucket, manifest, monkeypatch):
    api.import_dataset(manifest, name="wafers")
    run = run_inline(QUICK_TRAINING | {"model": "mlp", "checkpoint_seconds": 0})
    assert str(run.folder).startswith("s3://")
    assert "Confusion matrix" in api.report(run.id)["html"]
    scores = api.promote(run.id, "model")["scores"]["test"]
    assert api.evaluate("model", "wafers")["metrics"] == scores
    assert api.predict("model", manifest)["predictions"][0]["label"]
    for shelf, name in (("runs", run.id), ("datasets", "wafers"), ("models", "model")):
        assert len(getattr(api, shelf)()[shelf]) == 1
        api.delete(shelf, name)
        assert getattr(api, shelf)()[shelf] == []
    monkeypatch.setenv("DEFECTFARM_HOME", "s3://no-such-bucket/farm")
    with pytest.raises(UserError, match="Cannot write s3://no-such-bucket"):
        api.import_dataset(manifest, name="wafers")


@pytest.mark.slow
def test_actors_train_tune_and_serve(bucket, manifest, tmp_path):
    def farm(*arguments):
        result = command(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    farm("import", manifest, "--name", "wafers")
    for job in (QUICK_SIMULATION, QUICK_SWEEP | {"refit": True, "promote_as": "model"}):
        (tmp_path / "job.yaml").write_bytes(to_yaml(job))
        run = farm("run", tmp_path / "job.yaml")
        farm("report", run["run"], "--out", tmp_path / "report.html")
        assert "To reach" in (html := (tmp_path / "report.html").read_text()) or "Ranking" in html
    assert farm("run", "--resume", run["run"])["model"] == run["model"]
    assert [run["status"] for run in farm("runs")["runs"]] == ["finished"] * 3

    line = [sys.executable, "-m", "defectfarm", "serve", "--port", "0"]
    with background(line, stderr=subprocess.PIPE, text=True) as server:
        models = next(line for line in server.stderr if "Serving" in line).split()[2] + "/v1/models"
        image = (manifest.parent / "images/synthetic-00000.png").read_bytes()
        reply = requests.post(f"{models}/model/predict?pixel_x=48&pixel_y=48", image).json()
    assert reply["version"] == run["model"]["version"]


@pytest.mark.slow
def test_the_console_labels_from_a_laptop_that_submits_elsewhere(bucket, manifest, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{free_port()}")
    api.import_dataset(manifest, name="wafers")
    run = run_inline(QUICK_TRAINING | {"model": "svm"}).id
    with started(free_port(), "console") as (_, address):

        def ask(path, body=None):
            reply = requests.request(
                "GET" if body is None else "POST", f"{address}/api/{path}", json=body
            )
            reply.raise_for_status()
            return reply.json()

        assert [(one["run"], one["score"] > 0) for one in ask("runs")["runs"]] == [(run, True)]
        first = ask("datasets/wafers/gallery", {})["tiles"][0]["id"]
        ask("datasets/wafers/events", {"action": "clear", "by": "Ana", "defects": [first]})
        assert api.show("datasets", "wafers")["unstored_labels"] == 1
        wait_for(
            lambda: "background" in ask("datasets/wafers/cards", {"tab": "a"})["status"]["activity"]
        )
