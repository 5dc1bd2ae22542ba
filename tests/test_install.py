"""A wheel, in a new environment outside the checkout. It borrows only our dependencies."""

import html
import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from defectfarm.shipped import shipped_jobs
from tests.helpers import ROOT, TINY_GENERATOR

pytestmark = pytest.mark.slow

WAFERS = ["dataset=wafers", "size=16", "epochs=1", "seeds=1"]
SIMULATION = [*WAFERS, "rounds=2"]
GENERATOR = [
    "dataset=epoxy",
    "real_defects=6",
    "synthetic_images=24",
    "seeds=1",
    "restorer_steps=3",
]
GENERATOR += [f"generator.{key}={value}" for key, value in TINY_GENERATOR.items()]
COMPARISON = [*GENERATOR, "recognisers=compact", "size=32", "epochs=1", "false_alarm_rate=0.3"]
SWEEP = ["trials=2", "refit=false"]
SMALL = {
    "cluster": ["dataset=epoxy", "recogniser=autoencoder_kmeans", "size=32", "epochs=1"],
    "compare": COMPARISON,
    "compare-paper": COMPARISON,
    "distil": [*WAFERS, "pupil_steps=10"],
    "simulate": SIMULATION,
    "simulate-filter": SIMULATION,
    "simulate-paper": SIMULATION,
    "sweep-crop": [*WAFERS, *SWEEP, "folds=2"],
    "sweep-dbscan": [*SIMULATION, *SWEEP],
    "sweep-loss": [*COMPARISON, *SWEEP],
    "synthesize": GENERATOR,
    "train": [*WAFERS, "promote_as=installed"],
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    for part in ("lib", "jobs"):
        shutil.copytree(
            ROOT / part,
            folder / "source" / part,
            symlinks=True,
            ignore=shutil.ignore_patterns("*.egg-info"),
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    subprocess.run([sys.executable, "-m", "venv", folder / "farm"], check=True)
    pip = [folder / "farm/bin/pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "./source"], cwd=folder, check=True)
    subprocess.run([*pip, "install", "--no-deps", *folder.glob("*.whl")], check=True)
    shutil.rmtree(folder / "source")
    [packages] = folder.glob("farm/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    pages = [f for f in (ROOT / "lib").rglob("*") if f.suffix in (".html", ".js", ".css")]
    assert pages
    assert [f for f in pages if not (packages / f.relative_to(ROOT / "lib")).exists()] == []
    return folder


@pytest.mark.parametrize("name", shipped_jobs())
def test_a_shipped_job_runs_by_its_name(installed, wafers, epoxy, untrained_weights, name):
    line = [installed / "farm/bin/defectfarm", "run", name, *SMALL[name], "--json"]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = json.loads(subprocess.check_output(line, cwd=installed, env=environment))
    assert html.escape(result["verdict"][0][:20]) in Path(result["report"]).read_text()
