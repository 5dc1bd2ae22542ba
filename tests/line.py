"""A small model of three synthetic classes, and KLARF lots for it. It never learns `new`."""

import numpy as np
import tifffile

from defectfarm import api
from tests.data.klarf_files import Defect, flat
from tests.helpers import run_inline

NAME = "line"
CODES = {"pit": 1, "scratch": 2, "<b>stain": 3, "new": 4}
KNOWN = list(CODES)[:3]
JOB = {"kind": "train", "dataset": NAME, "model": "compact", "size": 16, "epochs": 8}
JOB |= {"augment": False}
_PATTERNS = np.random.default_rng(0).integers(40, 160, (4, 4, 4)).repeat(4, 1).repeat(4, 2)


def pictures(labels, seed):
    noise = np.random.default_rng(seed).integers(60, size=(len(labels), 16, 16))
    return (_PATTERNS[[CODES[label] - 1 for label in labels]] + noise).astype(np.uint8)


def usual(count):
    return [KNOWN[number % 3] for number in range(count)]


def write_lot(folder, lot, labels, seed=1, wafers=25, is_labelled=False, pages=None):
    folder.mkdir(parents=True, exist_ok=True)
    pages = pictures(labels, seed) if pages is None else pages
    tifffile.imwrite(folder / f"{lot}.tif", pages, photometric="minisblack")
    dies = np.random.default_rng(seed).integers(-15, 15, (len(labels), 2)).tolist()
    defects = [
        Defect(CODES[label] * is_labelled, die, images=[page])
        for page, (label, die) in enumerate(zip(labels, dies, strict=True), 1)
    ]
    listed = {f"{wafer:02}": defects[wafer::wafers] for wafer in range(wafers)}
    lookup = {code: name for name, code in CODES.items()}
    (folder / f"{lot}.klarf").write_text(flat(listed, lookup, lot, f"{lot}.tif"))
    return folder / f"{lot}.klarf"


def promoted_once(tmp_path_factory):
    """In the shared workspace. It gives the run."""
    folder = tmp_path_factory.getbasetemp() / NAME
    if not folder.exists():
        lot = write_lot(folder, "L0", usual(1500), 0, wafers=500, is_labelled=True)
        api.import_dataset(lot, name=NAME)
        api.promote(run_inline(JOB).id, NAME, precision=0.9)
    return api.show("models", NAME).origin["run"]
