"""Writes a tiny synthetic workspace. A release that changes a format adds one, and keeps the old.

Run it with the release's own code, and add its digest to `test_samples.py`.

python -m tests.formats.write_sample tests/formats/format-N
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import typer

from defectfarm import api
from defectfarm.console.campaign import Campaign
from defectfarm.console.event_log import Event, EventLog
from defectfarm.data import images
from defectfarm.data.store.datasets import Dataset
from tests.data.klarf_files import Defect, flat
from tests.helpers import run_inline
from tests.registry import two_views

BRIGHTNESS = {"dark": 40, "bright": 200}


def crop(label, seed):
    noise = np.random.default_rng(seed).integers(30, size=(4, 4, 1))
    return (BRIGHTNESS[label] + noise).astype(np.uint8)


def main(folder: Path):
    os.environ["DEFECTFARM_HOME"] = str(folder.resolve())
    with tempfile.TemporaryDirectory() as name:
        source = Path(name)
        pages = [crop(label, seed)[..., 0] for seed, label in enumerate([*BRIGHTNESS] * 5)]
        tifffile.imwrite(source / "stack.tif", np.stack(pages), photometric="minisblack")
        wafers = {
            f"0{n}": [Defect(1, images=[2 * n + 1]), Defect(2, images=[2 * n + 2])]
            for n in range(5)
        }
        (source / "lot.klarf").write_text(flat(wafers, dict(enumerate(BRIGHTNESS, 1))))
        api.import_dataset(source / "lot.klarf", name="lot")
        run = run_inline({"kind": "train", "dataset": "lot", "model": "svm", "size": 4})
        api.promote(run.id, "lot")
        (source / "new.png").write_bytes(images.encode(crop("dark", 99)))
        api.import_dataset(source / "new.png", name="lot", add=True)
        with_views = two_views.import_and_promote(two_views.write_klarf(source, wafers=5))
        api.delete("runs", with_views.origin["run"])
    Campaign.open("lot", ["model=svm", "size=4"])
    dataset = Dataset.open("lot")
    defect = dataset.table.id.iloc[-1]
    EventLog(dataset).record(Event(action="label", by="script", defects=[defect], name="dark"))
    (run.folder / "report.html").write_bytes(b"<!doctype html><title>Left out for its size</title>")


if __name__ == "__main__":
    typer.run(main)
