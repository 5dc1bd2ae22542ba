"""Against a real S3 server on loopback."""

import json
import subprocess
import sys

import pytest
import requests

from defectfarm import api
from defectfarm.errors import UserError
from defectfarm.settings import to_yaml
from tests.helpers import (
    QUICK_SIMULATION,
    QUICK_SWEEP,
    QUICK_TRAINING,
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
    line = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: requests.put(f"{address}/fab-{port}"), ignoring=OSError)
            yield
        finally:
            server.kill()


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
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            models = (
                next(line for line in server.stderr if "Serving" in line).split()[2] + "/v1/models"
            )
            image = (manifest.parent / "images/synthetic-00000.png").read_bytes()
            reply = requests.post(f"{models}/model/predict?pixel_x=48&pixel_y=48", image).json()
        finally:
            server.terminate()
    assert reply["version"] == run["model"]["version"]
