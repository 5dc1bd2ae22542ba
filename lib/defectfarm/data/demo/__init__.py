"""Synthetic data sets that need no download. A job that names one creates it on first use."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from defectfarm.data import images
from defectfarm.data.defects import view_column
from defectfarm.data.demo.epoxy import drops
from defectfarm.data.demo.wafers import wafers
from defectfarm.data.ingest.importing import store
from defectfarm.data.ingest.reading import read_sources
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError, suggestion
from defectfarm.workspace.outputs import check_is_empty

Samples = Iterable[tuple[images.Frame | Mapping[str, images.Frame], dict[str, Any]]]
"""Images, or their views by name, each with its row of the manifest."""

GENERATORS: dict[str, Callable[..., Samples]] = {
    "demo-wafers": wafers,
    "demo-wafers-untied": partial(wafers, tied=False),
    "demo-epoxy": drops,
}


def generate(name: str, folder: Path, **options: int) -> Path:
    if name not in GENERATORS:
        raise UserError(f"There is no generator named {name!r}. {suggestion(name, GENERATORS)}")
    check_is_empty(folder)
    return write_samples(GENERATORS[name](**options), folder)


def write_samples(samples: Samples, folder: Path) -> Path:
    """Writes image files and their manifest, whose path is returned."""
    (folder / "images").mkdir(parents=True)
    rows = []
    for number, (frames, row) in enumerate(samples):
        files = {}
        for view, frame in (frames if isinstance(frames, Mapping) else {MAIN_VIEW: frames}).items():
            name = view_column(f"images/synthetic-{number:05}", view) + images.lossless_suffix(
                frame
            )
            (folder / name).write_bytes(images.encode(frame))
            files[view_column("image", view)] = name
        rows.append({**files, **row, "synthetic": True})
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def open_or_generate(name: str) -> Dataset:
    if name in GENERATORS and not Dataset.exists(name):
        with tempfile.TemporaryDirectory() as folder:
            store(read_sources([generate(name, Path(folder))]), name)
    return Dataset.open(name)
