"""The private memory of `train` as the data set grows tenfold, on synthetic colour crops of 182 px.

The larger set needs 30 GB of disk.
    python -m tests.benchmarks.streaming
"""

import numpy as np
import pandas as pd
import typer
from PIL import Image

from tests.benchmarks.harness import cold_workspace, defectfarm, measured, show

SIDE, FRAME, DEFECTS_A_FRAME, CLASSES = 182, 1024, 500, 4
JOB = ["model=compact-coarse", f"crop={SIDE}", f"size={SIDE}", "epochs=1"]


def write_frames(folder, count):
    """Each class has a tint of its own."""
    rng, tables = np.random.default_rng(0), []
    tints = rng.integers(128, size=(CLASSES, 3))
    for number in range(count // DEFECTS_A_FRAME):
        pixels = rng.integers(128, size=(FRAME // 8, FRAME // 8, 3)) + tints[number % CLASSES]
        Image.fromarray(pixels.astype(np.uint8)).resize((FRAME, FRAME)).save(
            folder / f"{number}.jpg"
        )
        x, y = np.divmod(rng.choice(FRAME**2, DEFECTS_A_FRAME, replace=False), FRAME)
        names = {"image": f"{number}.jpg", "label": f"class {number % CLASSES}", "wafer": number}
        tables.append(pd.DataFrame(names | {"pixel_x": x, "pixel_y": y}))
    pd.concat(tables).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def main(small: int = 30_000):
    peaks = []
    for count in (small, 10 * small):
        with cold_workspace() as folder:
            defectfarm("import", write_frames(folder, count), "--name", "tints")
            cost, run = measured("run", "train", "dataset=tints", *JOB)
        show(crops=count, **cost, accuracy=run["metrics"]["accuracy"])
        peaks.append(cost["gigabytes"])
    show(ratio=peaks[1] / peaks[0])


if __name__ == "__main__":
    typer.run(main)
