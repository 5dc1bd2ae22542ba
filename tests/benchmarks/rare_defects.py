"""Recognisers and augmentations on real defects, from 16 examples.

DATA/elpv.csv names images in ELPV_DATA, the `data` folder of the package elpv-dataset.
    python -m tests.benchmarks.rare_defects elpv DATA ELPV_DATA
    python -m tests.benchmarks.rare_defects deeppcb DATA
"""

import shutil
from pathlib import Path

import pandas as pd
import typer

from tests.benchmarks.harness import cold_workspace, defectfarm, show

app = typer.Typer()
SHOWN = ["auroc", "recall_at_5pct_false_alarms", "recall_at_1pct_false_alarms", "recall"]


def compare(*overrides, report=None):
    run = defectfarm("run", "jobs/compare.yaml", "dataset=data", *overrides)
    results = pd.read_parquet(Path(run["path"]) / "results.parquet")
    results["false_alarm_rate"] = results.false_alarms / (results.false_alarms + results.passed)
    for method, seeds in results.groupby(["recogniser", "augmentation"], sort=False):
        means = seeds[[*SHOWN, "false_alarm_rate"]].mean().to_dict()
        show(method=method, **means, by_seed=seeds[SHOWN[1:3]].to_numpy().T.tolist())
    show(verdict=run["verdict"])
    if report:
        defectfarm("report", run["run"], "--out", report)
    return run


@app.command()
def elpv(data: Path, elpv_data: Path, report: Path | None = None):
    with cold_workspace() as folder:
        (folder / "images").symlink_to(elpv_data.resolve() / "images")
        defectfarm("import", shutil.copy(data / "elpv.csv", folder), "--name", "data")
        run = compare("recognisers=default,vgg16", "augmentations=none", report=report)
        compare("recognisers=default", "augmentations=none", "real_defects=0", "seeds=2")
        defectfarm("promote", run["run"], "--as", "model", "--unit", "default-none-seed0")
        scored = defectfarm("models", "show", "model")["scores"]["test"]["accuracy"]
        show(accuracy_in_run=scored, served=defectfarm("evaluate", "model", "data"))


@app.command()
def deeppcb(data: Path, report: Path | None = None):
    with cold_workspace():
        defectfarm("import", data.resolve() / "deeppcb/good-or-open.csv", "--name", "data")
        compare(
            "recognisers=compact",
            "augmentations=none,oversampling,classic,paste,classic+paste,"
            "cyclegan,enhanced_cyclegan,classic+enhanced_cyclegan",
            *("generator_seeds=3", "synthetic_images=1400", "false_alarm_rate=0.01"),
            "measure=recall_at_1pct_false_alarms",
            report=report,
        )


if __name__ == "__main__":
    app()
