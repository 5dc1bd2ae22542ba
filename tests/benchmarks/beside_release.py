"""Commands and jobs beside an earlier checkout's, in turns, on the same synthetic images.

python -m tests.benchmarks.beside_release CHECKOUT [imports] [jobs]
"""

import os
from collections import defaultdict
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import pandas as pd
import typer
from PIL import Image

from tests.benchmarks.everything import JOBS
from tests.benchmarks.harness import ROOT, cold_workspace, defectfarm, show, timed
from tests.benchmarks.synthetic import write_defects

COUNT = 9000
FORMATS = {
    "8-bit PNG": (".png", lambda pixels: pixels),
    "16-bit PNG": (".png", lambda pixels: pixels.astype(np.uint16) * 16),
    "JPEG": (".jpg", lambda pixels: pixels),
    "TIFF": (".tif", lambda pixels: pixels),
}


def as_class_folders(manifest, folder, suffix, convert):
    for number, row in enumerate(pd.read_csv(manifest).itertuples()):
        (folder / row.label).mkdir(parents=True, exist_ok=True)
        pixels = convert(np.asarray(Image.open(manifest.parent / row.image)))
        Image.fromarray(pixels).save(folder / row.label / f"{number}{suffix}")
    return folder


def imports(manifest):
    sources = {"a manifest": manifest}
    for name, how in FORMATS.items():
        sources[f"folders of {name}"] = as_class_folders(manifest, manifest.parent / name, *how)
    return {
        f"import, {name}": ["import", source, "--name", f"d{number}"]
        for number, (name, source) in enumerate(sources.items())
    }


def jobs(manifest):
    # The release knows only the older name of this key.
    runs = {
        f"run {name}": ["run", name, "dataset=d", *(k.replace("student", "pupil") for k in keys)]
        for name, keys in JOBS.items()
    }
    runs["run train"].append("promote_as=m")
    return {
        "import": ["import", manifest, "--name", "d"],
        **runs,
        "predict": ["predict", "m", manifest],
        "evaluate": ["evaluate", "m", "d"],
    }


def main(checkout: Path, parts: Annotated[list[str] | None, typer.Argument()] = None):
    for part, rounds in ((imports, 5), (jobs, 2)):
        if parts and part.__name__ not in parts:
            continue
        with cold_workspace() as folder:
            commands, seconds = part(write_defects(folder / "in", COUNT)), defaultdict(list)
            for root in [checkout.resolve(), ROOT] * rounds:
                with cold_workspace(), patch.dict(os.environ, PYTHONPATH=str(root / "lib")):
                    for name, arguments in commands.items():
                        seconds[name, root == ROOT].append(timed(defectfarm, *arguments)[0])
        for name in commands:
            before, now = min(seconds[name, False]), min(seconds[name, True])
            show(what=name, before=before, now=now, ratio=now / before)


if __name__ == "__main__":
    typer.run(main)
