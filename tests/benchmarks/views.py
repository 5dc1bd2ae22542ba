"""What a reference image adds on DeepPCB, as a user gets it.

python -m tests.benchmarks.views DATA [rare] [shifted] [classes]
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from PIL import Image
from scipy.ndimage import shift

from tests.benchmarks.harness import cold_workspace, defectfarm, show, timed

RARE = ["recognisers=compact", "augmentations=classic", "false_alarm_rate=0.01"]


def with_shifted_references(manifest, folder):
    """Each reference moves by up to 3 px each way, at random."""
    table, rng, moved = pd.read_csv(manifest, dtype=str), np.random.default_rng(0), {}
    for number, name in enumerate(table["image.reference"].unique()):
        pixels = np.asarray(Image.open(manifest.parent / name).convert("L"))
        pixels = shift(pixels, rng.integers(-3, 4, 2), order=0, mode="nearest")
        moved[name] = folder / f"{number}.png"
        Image.fromarray(pixels).save(moved[name])
    table["image.reference"] = table["image.reference"].map(moved)
    table["image"] = [manifest.parent / name for name in table.image]
    table.to_csv(folder / "shifted.csv", index=False)
    return folder / "shifted.csv"


def rare_defects(manifest, name):
    defectfarm("import", manifest, "--name", name)
    seconds, run = timed(defectfarm, "run", "compare", f"dataset={name}", *RARE)
    results = pd.read_parquet(f"{run['path']}/results.parquet")
    show(data=name, seconds=seconds, verdict=run["verdict"], seeds=results.to_dict("records"))


def six_classes(manifest):
    defectfarm("import", manifest, "--name", "classes")
    job = ["dataset=classes", "arms={default: {}}", "budget=600", "seeds=5"]
    curves = pd.read_parquet(f"{defectfarm('run', 'simulate', *job)['path']}/curves.parquet")
    for labels, rows in curves.query("split == 'test'").groupby("labels"):
        show(labels=int(labels), accuracy=rows.accuracy.mean(), seeds=rows.accuracy.tolist())


def main(data: Path, parts: list[str] = typer.Argument(None)):  # noqa: B008
    boards, parts = data.resolve() / "deeppcb", parts or ["rare", "shifted", "classes"]
    with cold_workspace() as folder:
        if "rare" in parts:
            rare_defects(boards / "good-or-open-with-references.csv", "aligned")
        if "shifted" in parts:
            manifest = boards / "good-or-open-with-references.csv"
            rare_defects(with_shifted_references(manifest, folder), "shifted")
        if "classes" in parts:
            six_classes(boards / "with-references.csv")


if __name__ == "__main__":
    typer.run(main)
