"""Each real data set through import, simulate, train, promote and a served prediction.

python -m tests.benchmarks.real_data DATA
"""

from pathlib import Path

import pandas as pd
import requests
import typer

from defectfarm import api
from tests.benchmarks.harness import cold_workspace, defectfarm, show, timed

SETTINGS = {"deeppcb": [], "wafer-optical": ["crop=180"]}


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


def main(data: Path, reports: Path | None = None):
    for name, settings in SETTINGS.items():
        manifest = data.resolve() / name / "manifest.csv"
        with cold_workspace():
            defectfarm("import", manifest, "--name", name)
            simulation = defectfarm("run", "jobs/simulate.yaml", f"dataset={name}", *settings)
            curves = pd.read_parquet(Path(simulation["path"]) / "curves.parquet")
            for (arm, split), rows in curves.groupby(["arm", "split"]):
                means = rows.groupby("labels").accuracy.mean().to_dict()
                show(data=name, arm=arm, split=split, accuracy=means)
            show(verdict=simulation["verdict"])
            if reports:
                defectfarm("report", simulation["run"], "--out", reports / f"{name}.html")
            seconds, run = timed(defectfarm, "run", "jobs/train.yaml", f"dataset={name}", *settings)
            bundle = defectfarm("promote", run["run"], "--as", name)
            show(
                train_seconds=seconds,
                trained=run["metrics"],
                evaluated=defectfarm("evaluate", name, name),
                onnx_difference=f"{bundle['onnx_difference']:.1e}",
                served_accuracy=served_accuracy(manifest, name),
            )


if __name__ == "__main__":
    typer.run(main)
