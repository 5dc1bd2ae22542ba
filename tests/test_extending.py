"""Saves the files of docs/extending.md and runs its commands as they stand."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from defectfarm import api
from tests.helpers import ROOT, background, free_port

PAGE = (ROOT / "docs/extending.md").read_text()
FILES = dict(re.findall(r" as `([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()


def shell(line):
    done = subprocess.run(shlex.split(line), capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def submit(line, folder):
    """The head starts in another folder, so only the upload can bring it the modules."""
    port = free_port()
    head = [sys.executable, ROOT / "cluster/local_head.py", "--port", str(port)]
    with background(head, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("Ready")
        shell(f"env RAY_API_SERVER_ADDRESS=http://127.0.0.1:{port} {line}")


def test_every_block_of_the_page_is_saved_or_run():
    assert len(re.findall(r"```\w", PAGE)) == len(FILES) + PAGE.count("```sh")


@pytest.mark.slow
def test_the_page_ends_with_models_that_need_none_of_its_code(workspace, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for name, text in FILES.items():
        (project / name).write_text(text)

    runs = []
    for line in COMMANDS:
        if line.startswith("ray job submit"):
            submit(line, tmp_path)
        else:
            printed = shell(line.replace("RUN", runs[-1]) if runs else line)
            runs += re.findall("^run: (.+)", printed, re.MULTILINE)

    trained, simulated, swept = (workspace / "runs" / run for run in runs)
    assert "width: 8" in (trained / "job.yaml").read_text()
    assert "my_strategy:class_by_class" in (simulated / "job.yaml").read_text()
    assert set(pd.read_parquet(simulated / "curves.parquet").arm) == {"default", "random"}
    trials = pd.read_parquet(swept / "trials.parquet")
    assert set(zip(trials.width, trials.state, strict=True)) == {(8, "complete"), (16, "complete")}
    assert len(pd.read_csv("predictions.csv")) == api.show("datasets", "lot7")["rows"]

    monkeypatch.chdir(tmp_path)
    for model in ("small", "submitted"):
        [prediction] = api.predict(
            model, project / "lot7/images/synthetic-00000.png", position=(48, 48)
        )["predictions"]
        assert prediction["label"]
    assert "my_model" not in sys.modules
