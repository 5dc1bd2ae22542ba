import json
import re
from pathlib import Path

import pytest

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from tests.helpers import command


def test_inspect_import_list_show_and_delete(manifest, workspace):
    inspected = json.loads(command("inspect", manifest, "--json").stdout)
    imported = json.loads(command("import", manifest, "--name", "lot", "--json").stdout)
    for key in ("rows", "classes", "wafers", "problems"):
        assert inspected[key] == imported[key]
    assert (len(imported["wafers"]), imported["problems"]) == (10, [])
    assert re.search(rf"lot +\w+ +{imported['rows']} +yes", command("datasets").stdout)
    assert (
        json.loads(command("datasets", "show", "lot", "--json").stdout)["splits"]
        == imported["splits"]
    )
    command("datasets", "delete", "lot", check=True)
    assert json.loads(command("datasets", "list", "--json").stdout) == {"datasets": []}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("import nowhere.csv --name a", "nowhere.csv does not exist"),
        ("run jobs/train.yaml dataset=wafers epoch=1", "Did you mean 'epochs'?"),
        ("run jobs/train.yaml dataset=wafer", "Did you mean 'wafers'?"),
        ("run jobs/train.yaml dataset=wafers workers=999", "can never hold"),
        ("promote nothing --as a", "no run named 'nothing'"),
        ("predict nothing README.md", "no model named 'nothing'"),
        ("datasets delete wafers", "These runs need 'wafers'"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(trained, shared_workspace, arguments, cause):
    before = set(shared_workspace.rglob("*"))
    result = command(*arguments.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(rf"Error: .*{re.escape(cause)}.*\n", result.stderr)
    assert set(shared_workspace.rglob("*")) == before


def test_run_prints_only_its_json_and_the_report_can_be_copied(wafers, tmp_path):
    job = ["jobs/simulate.yaml", "dataset=wafers", "model=svm", "size=16", "seeds=1", "budget=75"]
    result = json.loads(command("run", *job, "--json").stdout)
    assert result["metrics"]["arms"]["default"]["labels"] == 75
    command("report", result["run"], "--out", tmp_path / "copy.html", check=True)
    assert result["verdict"][0] in (tmp_path / "copy.html").read_text()


@pytest.mark.slow
def test_a_sweep_prints_only_its_json(wafers):
    small = ["dataset=wafers", "model=svm", "size=8", "folds=2", "trials=2", "refit=false"]
    result = json.loads(command("run", "jobs/sweep-crop.yaml", *small, "--json").stdout)
    assert result["metrics"]["trials"] == {"complete": 2, "pruned": 0, "failed": 0}


@pytest.mark.slow
def test_the_demo_ends_in_a_served_prediction(workspace):
    result = json.loads(command("demo", "--json", timeout=1700).stdout)
    assert result["served"]["label"] in Dataset.open("demo-wafers").record.classes
    assert [Path(report).exists() for report in result["reports"]] == [True] * 4
    assert any(dataset["lineage"] for dataset in api.datasets()["datasets"]), (
        "the generator made defects"
    )
