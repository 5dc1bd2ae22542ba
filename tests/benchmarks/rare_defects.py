"""Recognisers and augmentations on real defects, from 16 examples.

DATA/elpv.csv names images in ELPV_DATA, the `data` folder of the package elpv-dataset.
    python -m tests.benchmarks.rare_defects elpv DATA ELPV_DATA
    python -m tests.benchmarks.rare_defects elpv-synthesis DATA ELPV_DATA
    python -m tests.benchmarks.rare_defects deeppcb DATA
    python -m tests.benchmarks.rare_defects deeppcb-synthesis DATA
    python -m tests.benchmarks.rare_defects rare-class DATA
    python -m tests.benchmarks.rare_defects core-time DATA
"""

import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.detection import false_alarm_share
from defectfarm.evaluation.intervals import group_weights, paired_difference
from defectfarm.experiments.loading import job_values
from defectfarm.workspace.runs import Run
from tests.benchmarks.harness import cold_workspace, defectfarm, show
from tests.helpers import run_inline

app = typer.Typer()
TOP_UP = "top_up=300"
SHOWN = ["auroc", "recall_at_5pct_false_alarms", "recall_at_1pct_false_alarms", "recall"]


def compare(*overrides, report=None):
    run = defectfarm("run", "jobs/compare.yaml", "dataset=data", *overrides)
    results = pd.read_parquet(Path(run["path"]) / "results.parquet")
    results["false_alarm_rate"] = results.apply(false_alarm_share, axis=1)
    for method, seeds in results.groupby(["recogniser", "augmentation"], sort=False):
        means = seeds[[*SHOWN, "false_alarm_rate"]].mean().to_dict()
        show(method=method, **means, by_seed=seeds[SHOWN[1:3]].to_numpy().T.tolist())
    show(verdict=run["verdict"])
    if report:
        defectfarm("report", run["run"], "--out", report)
    return run


def import_elpv(data, elpv_data, folder):
    (folder / "images").symlink_to(elpv_data.resolve() / "images")
    defectfarm("import", shutil.copy(data / "elpv.csv", folder), "--name", "data")


def against_classic(augmentations, seeds):
    run = compare(
        *("recognisers=compact", f"augmentations=classic,{augmentations}", f"seeds={seeds}"),
        *("synthetic_images=1400", "measure=recall_at_1pct_false_alarms"),
    )
    show(seconds={unit.name: unit.seconds for unit in Run.open(run["run"]).finished_units()})


@app.command()
def elpv(data: Path, elpv_data: Path, report: Path | None = None):
    with cold_workspace() as folder:
        import_elpv(data, elpv_data, folder)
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


@app.command()
def elpv_synthesis(data: Path, elpv_data: Path, seeds: int = 5):
    with cold_workspace() as folder:
        import_elpv(data, elpv_data, folder)
        against_classic("classic+scratches", seeds)


@app.command()
def deeppcb_synthesis(data: Path, seeds: int = 10):
    with cold_workspace():
        defectfarm("import", data.resolve() / "deeppcb/good-or-open.csv", "--name", "data")
        against_classic("classic+transplant", seeds)


@app.command()
def rare_class(data: Path, seeds: int = 5, rare: str = "sez_burnt"):
    """Each seed keeps another 16 of the rarest class's training labels."""
    ways = {"none": [], "classic": [TOP_UP, "transplant_share=0"], "transplant": [TOP_UP]}
    scores = {way: [] for way in ways}
    table = pd.read_csv(data / "wafer-optical/manifest.csv")
    with cold_workspace() as folder:
        (folder / "images").symlink_to(data.resolve() / "wafer-optical/images")
        for seed in range(seeds):
            own = table[(table.label == rare) & (table.split == "train")]
            dropped = own.sample(len(own) - 16, random_state=seed).index
            table.drop(dropped).to_csv(folder / "cut.csv", index=False)
            api.import_dataset(folder / "cut.csv", name=f"data{seed}")
            dataset = Dataset.open(f"data{seed}")
            test = dataset.table.iloc[dataset.labelled("test")]
            weights = group_weights(len(blocks := np.unique(test.block)))
            weights = weights[:, blocks.searchsorted(test.block)]
            for way, keys in ways.items():
                keys = ["model=dinov2", "crop=180", "size=126", f"seed={seed}", *keys]
                run = run_inline(job_values("train", [f"dataset=data{seed}", *keys]))
                answers = (run.unit_folder(f"seed{seed}") / "guesses.parquet").read_table()
                said = answers.set_index("row").guess[test.index].to_numpy()
                said, is_rare = (
                    said == dataset.record.classes.index(rare),
                    test.label.to_numpy() == rare,
                )
                scores[way].append(
                    2 * weights @ (said & is_rare) / (weights @ said + weights @ is_rare)
                )
                show(seed=seed, way=way, f1=float(scores[way][-1][0]), **run.state().metrics)
    for way, rival in (("transplant", "classic"), ("transplant", "none"), ("classic", "none")):
        gap = paired_difference(np.array(scores[way]), np.array(scores[rival]), len(blocks))
        show(way=way, f1=float(np.mean(scores[way], 0)[0]), against=rival, gap=vars(gap))


@app.command()
def core_time(data: Path, pairs: int = 4000):
    """Processor time of `synthesize`, from crops in the cache to a stored data set."""
    with cold_workspace():
        api.import_dataset(data / "deeppcb/good-or-open.csv", name="data")
        job = {
            "kind": "synthesize",
            "dataset": "data",
            "real_defects": 16,
            "synthetic_images": 1400,
        }
        run_inline(job | {"restorer_steps": 1, "synthetic_images": 2})
        for keys in ({"method": "transplant"}, {"generator": {"pairs": pairs}}):
            began = time.process_time()
            kept = run_inline(job | keys).state().metrics["kept"]
            show(**keys, seconds=time.process_time() - began, kept=kept)


if __name__ == "__main__":
    app()
