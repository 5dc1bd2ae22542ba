"""Runs the commands of docs/walkthrough.md as they stand, but for their ports."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
import requests

from defectfarm import api
from tests.helpers import ROOT, background, free_port, wait_for


@pytest.mark.slow
def test_the_walkthrough_ends_with_two_models(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    ports = {"8000": str(free_port()), "8001": str(free_port())}
    text = re.sub(
        "800[01]", lambda found: ports[found[0]], (ROOT / "docs/walkthrough.md").read_text()
    )
    run, printed = "", ""
    with ExitStack() as servers:
        for line in re.findall("^    (.+)", text, re.MULTILINE):
            words = shlex.split(line.replace("RUN", run))
            if "--port" in words:
                servers.enter_context(background(words))
                wait_for(
                    lambda port=words[-1]: (
                        requests.get(f"http://127.0.0.1:{port}/").status_code in (200, 404)
                    ),
                    ignoring=OSError,
                )
                wait_for(lambda: requests.get(f"http://127.0.0.1:{ports['8000']}/v2/health/ready"))
                continue
            if "--back" in words:
                batch = pd.read_csv("batch/batch.csv")
                batch.assign(label=["good", "bad"] * 50).to_csv("batch/batch.csv", index=False)
            printed += subprocess.check_output(words, text=True)
            run = [run, *re.findall("^run: (.+)", printed, re.MULTILINE)][-1]
    assert '"confidence"' in printed
    assert len(pd.read_csv("answers.csv")) == api.show("datasets", "lot7")["rows"]
    assert [
        run["metrics"]["trials"]["complete"] for run in api.runs()["runs"] if run["kind"] == "sweep"
    ] == [4]
    assert {model["name"]: model["classes"][0] for model in api.models()["models"]} == {
        "drops": "bad",
        "lot7": "bridge",
    }
