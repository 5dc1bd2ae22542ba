"""Import beside decoding alone on the same cores, and 300,000 defects from 10,000 wafers.

python -m tests.benchmarks.import_speed DATA
"""

import multiprocessing
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from PIL import Image

from defectfarm import api
from tests.benchmarks.harness import cold_workspace, measured, show, timed
from tests.benchmarks.synthetic import write_defects


def decode(path):
    np.asarray(Image.open(path))


def beside_decoding(name, manifest):
    """Both in this process, which has its imports, and with the files in the page cache."""
    files = [manifest.parent / image for image in pd.read_csv(manifest).image.unique()]
    rounds = []
    for _ in range(1 if len(files) > 100_000 else 3):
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


def main(data: Path, count: int = 300_000):
    for name in ("wafer-optical", "deeppcb"):
        beside_decoding(name, data / name / "manifest.csv")
    with cold_workspace() as folder:
        manifest = write_defects(folder / "in", count)
        beside_decoding("synthetic", manifest)
        show(command=measured("import", manifest, "--name", "d")[0])


if __name__ == "__main__":
    typer.run(main)
