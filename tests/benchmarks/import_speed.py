"""Import beside decoding alone on the same cores.

python -m tests.benchmarks.import_speed DATA
"""

import multiprocessing
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from PIL import Image

from defectfarm import api
from tests.benchmarks.harness import cold_workspace, show, timed
from tests.benchmarks.synthetic import write_defects


def decode(path):
    np.asarray(Image.open(path))


def beside_decoding(name, manifest):
    """Both in this process, which has its imports, and with the files in the page cache."""
    files = [manifest.parent / image for image in pd.read_csv(manifest).image.unique()]
    rounds = []
    for _ in range(3):
        with multiprocessing.get_context("fork").Pool() as pool, cold_workspace():
            decoding = timed(pool.map, decode, files)[0]
            rounds.append((decoding, timed(api.import_dataset, manifest, name="d")[0]))
    decoding, importing = np.min(rounds, 0)
    show(
        data=name,
        files=len(files),
        decoding=decoding,
        importing=importing,
        share=decoding / importing,
    )


def main(data: Path):
    for name in ("wafer-optical", "deeppcb"):
        beside_decoding(name, data / name / "manifest.csv")
    for count, size in ((30_000, 64), (600, 1024)):
        with cold_workspace() as folder:
            beside_decoding(f"synthetic, {size} px", write_defects(folder / "in", count, size))


if __name__ == "__main__":
    typer.run(main)
