"""A small model that needs two views. Only the view `side` tells its classes apart."""

import numpy as np
import tifffile

from defectfarm import api
from tests.data.klarf_files import Defect, flat
from tests.helpers import run_inline

NAME = "two-views"
BRIGHTNESS = {"dark": 40, "bright": 200}


def views_of(label, seed):
    noise = np.random.default_rng(seed).integers(30, size=(2, 8, 8), dtype=np.uint8)
    return {"defect": 100 + noise[0], "side": BRIGHTNESS[label] + noise[1]}


def write_klarf(folder, lot="L1", wafers=10, first_seed=0):
    """Each defect lists its side view, a blank image, and then its own image."""
    pages, listed = [], {}
    for wafer in range(wafers):
        for code, label in enumerate(BRIGHTNESS, 1):
            views = views_of(label, first_seed + len(pages))
            defect = Defect(code, images=[len(pages) + n for n in (1, 2, 3)])
            listed.setdefault(f"{wafer:02}", []).append(defect)
            pages += [views["side"], np.zeros((8, 8), np.uint8), views["defect"]]
    tifffile.imwrite(folder / f"{lot}.tif", np.stack(pages), photometric="minisblack")
    text = flat(listed, dict(enumerate(BRIGHTNESS, 1)), lot, f"{lot}.tif")
    (folder / f"{lot}.klarf").write_text(text)
    return folder / f"{lot}.klarf"


def train(dataset=NAME, **settings):
    return run_inline({"kind": "train", "dataset": dataset, "model": "svm", "size": 8} | settings)


def import_and_promote(klarf):
    api.import_dataset(klarf, name=NAME, image=[3, "side=1"])
    return api.promote(train().id, NAME)


def promoted_once(tmp_path_factory):
    """In the shared workspace. It gives the KLARF file that the model learnt from."""
    folder = tmp_path_factory.getbasetemp() / NAME
    if not folder.exists():
        folder.mkdir()
        import_and_promote(write_klarf(folder))
    return folder / "L1.klarf"
