"""Trains a model on each real data set, and one more with each class left out.

python -m tests.benchmarks.left_out DATA FOLDER [DATASET...]

FOLDER is the workspace that `on_the_line` then measures.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from defectfarm import api
from tests.benchmarks.harness import defectfarm, show

CHOSEN = {
    "deeppcb": ["model=compact-coarse", "crop=64"],
    "wafer-optical": ["model=dinov2", "crop=180"],
}
"""What `auto` chooses on each. Naming it spares fifteen trials."""


def manifest(data, name):
    table = pd.read_csv(data / name / "manifest.csv")
    return table.assign(image=[str(data / name / image) for image in table.image])


def models(data, name):
    """Each one's name, with the class that it never sees."""
    classes = sorted(set(manifest(data, name).label))
    return {name: None} | {f"{name}-without-{n}": label for n, label in enumerate(classes)}


def use_workspace(folder):
    os.environ.update(DEFECTFARM_HOME=str(folder), DEFECTFARM_CACHE=str(folder / "cache"))


def main(data: Path, folder: Path, names: Annotated[list[str] | None, typer.Argument()] = None):
    use_workspace(folder)

    def train(name, model, unseen):
        table = manifest(data.resolve(), name)
        if model not in [dataset["name"] for dataset in api.datasets().datasets]:
            api.import_dataset(table[table.label != unseen], name=model)
        run = defectfarm("run", "train", f"dataset={model}", *CHOSEN[name])
        show(model=model, unseen=unseen, verdict=run["verdict"][0])

    with ThreadPoolExecutor(2) as pool:
        wanted = [
            (name, *model) for name in names or CHOSEN for model in models(data, name).items()
        ]
        list(pool.map(train, *zip(*wanted, strict=True)))


if __name__ == "__main__":
    typer.run(main)
