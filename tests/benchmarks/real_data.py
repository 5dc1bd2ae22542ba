"""Each real data set through import, simulate, distil, promote and a served prediction.

python -m tests.benchmarks.real_data DATA
"""

from pathlib import Path

import numpy as np
import pandas as pd
import requests
import typer

from defectfarm import api
from tests.benchmarks.harness import cold_workspace, defectfarm, show

LABELS = (50, 100, 200, 250, 600, 700, 1200)
CHOSEN = {"deeppcb": "compact-coarse", "wafer-optical": "dinov2"}
"""What `auto` ends with, which the random arm takes from the start."""
SETTINGS = {"deeppcb": ["crop=64"], "wafer-optical": ["crop=180"]}


def served_accuracy(manifest, model, count=200):
    table = pd.read_csv(manifest).query("split == 'test'").sample(count, random_state=0)
    with api.serve(port=0) as address:
        labels = [
            requests.post(
                f"{address}/v1/models/{model}/predict",
                (manifest.parent / row.image).read_bytes(),
                params={"pixel_x": row.pixel_x, "pixel_y": row.pixel_y},
            ).json()["predictions"][0]["label"]
            for row in table.itertuples()
        ]
    return (table.label == labels).mean()


def learning_curves(name, settings, reports):
    """Scores between two rounds are interpolated. Random picks go on to 1,200 labels."""
    budgets = ["budget=700", "arms.random.budget=1200", f"arms.random.model={CHOSEN[name]}"]
    simulation = defectfarm("run", "jobs/simulate.yaml", f"dataset={name}", *budgets, *settings)
    curves = pd.read_parquet(Path(simulation["path"]) / "curves.parquet")
    for split, rounds in curves.groupby("split"):
        means = {arm: rows.groupby("labels").accuracy.mean() for arm, rows in rounds.groupby("arm")}
        for arm, mean in means.items():
            at = {n: np.interp(n, mean.index, mean) for n in LABELS if n <= mean.index[-1]}
            show(data=name, arm=arm, split=split, accuracy=at)
        enough = means["default"][means["default"] >= means["random"].iloc[-1]]
        show(labels_to_match_random=int(enough.index[0]) if len(enough) else None)
    show(verdict=simulation["verdict"])
    if reports:
        defectfarm("report", simulation["run"], "--out", reports / f"{name}.html")


def main(data: Path, reports: Path | None = None, distilled_seeds: int = 5):
    for name, settings in SETTINGS.items():
        manifest = data.resolve() / name / "manifest.csv"
        with cold_workspace():
            defectfarm("import", manifest, "--name", name)
            learning_curves(name, settings, reports)
            job = ["jobs/distil.yaml", f"dataset={name}", f"seeds={distilled_seeds}", *settings]
            run = defectfarm("run", *job)
            show(all_labels=run["verdict"])
            bundle = defectfarm("promote", run["run"], "--as", name, "--unit", "teacher-seed0")
            show(
                trained=bundle["scores"]["test"]["accuracy"],
                review=bundle["summary"],
                onnx_difference=f"{bundle['onnx_difference']:.1e}",
                served_accuracy=served_accuracy(manifest, name),
            )


if __name__ == "__main__":
    typer.run(main)
