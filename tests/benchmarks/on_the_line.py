"""New classes, alarms and `watch`, on the test splits of the real data sets.

python -m tests.benchmarks.on_the_line DATA FOLDER [PART...] [--before CHECKOUT]

FOLDER is the workspace that `left_out` has filled. CHECKOUT has neither novelty nor counts.
"""

import os
import pickle
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated
from unittest.mock import patch

import numpy as np
import pandas as pd
import tifffile
import typer
from PIL import Image, ImageFilter
from sklearn.metrics import roc_auc_score

from defectfarm import api
from defectfarm.data import images
from defectfarm.data.defects import positions
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.data.store.datasets import Dataset
from defectfarm.models.classifiers.transfer import Frozen
from defectfarm.monitoring.alarms import Usual
from defectfarm.monitoring.summaries import Summary
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor
from defectfarm.registry.scoring import predict_rows
from defectfarm.registry.trained import TrainedModel
from defectfarm.training.crops import LazyCrops
from tests.benchmarks.harness import ROOT, defectfarm, show, timed
from tests.benchmarks.left_out import CHOSEN, manifest, models, use_workspace
from tests.benchmarks.load import form, rate, server
from tests.data.klarf_files import Defect, flat
from tests.helpers import background, wait_for

LOT, NEW, DRAWS = 500, 25, 400
BLURS = {"deeppcb": (1, 1.5, 2, 2.5, 3, 4), "wafer-optical": (1, 1.5, 2)}


def promoted(model):
    name = f"line-{model}"
    if name not in Bundle.names():
        runs = [r for r in api.runs().runs if (r["dataset"], r["kind"]) == (model, "train")]
        api.promote(runs[-1]["run"], name)
    return Bundle.open(name)


def blurred(bundle, dataset, rows, radius):
    """The frames are blurred, as by the tool, before they are cut."""
    read, cut = dataset.frame_reader(), bundle.record.preprocessing
    crops = []
    for row, place in zip(rows, positions(dataset.table.iloc[rows]), strict=True):
        image = Image.fromarray(read(row, MAIN_VIEW).squeeze())
        frame = np.atleast_3d(np.asarray(image.filter(ImageFilter.GaussianBlur(radius))))
        crops.append(cut.apply(frame, place))
    return Predictor.open(bundle).predict(np.stack(crops))


def unchanged(bundle, dataset, rows):
    """A frozen backbone's features come from the cache, which spares eight passes over them."""
    classifier, cut = (
        TrainedModel.load(bundle.folder, bundle.record).classifier,
        bundle.record.preprocessing,
    )
    if not isinstance(classifier, Frozen):
        return predict_rows(bundle, dataset, rows)
    crops = LazyCrops(dataset, cut, rows)
    logits, embedding = classifier.examine(crops, np.arange(len(rows)), "float32")
    model = SimpleNamespace(run=lambda pixels: {"logits": logits, "embedding": embedding})
    return replace(Predictor.open(bundle), model=model).predict(crops.pixels)


def answers(folder, name, bundle, blur=0):
    """To the whole test split, with the class that the model never saw. They are kept."""
    file = folder / f"{bundle.record.version}-{blur}.pickle"
    dataset = Dataset.open(name)
    rows = dataset.labelled("test")
    if not file.exists():
        found = blurred(bundle, dataset, rows, blur) if blur else unchanged(bundle, dataset, rows)
        file.write_bytes(pickle.dumps([vars(answer) for answer in found]))
    truth = dataset.table.iloc[rows].reset_index()
    found = pd.DataFrame(pickle.loads(file.read_bytes()))
    # DeepPCB names a frame by its board first, and four boards are only in its test split.
    boards = dataset.table.wafer.str.zfill(8).str[:5]
    is_usual = boards.isin(boards[dataset.rows("train")]).to_numpy()[rows]
    return found.assign(truth=truth.label, block=truth.block, is_of_a_known_board=is_usual)


def alarms(bundle, known, new=None):
    """The share of lots that raise any, and each kind. Lots are drawn by whole blocks."""
    usual, rng, kinds = Usual.of(bundle), np.random.default_rng(0), Counter()
    blocks = [rows.to_dict("records") for _, rows in known.groupby("block")]
    for _ in range(DRAWS):
        rows = [row for place in rng.permutation(len(blocks)) for row in blocks[place]][:LOT]
        if new is not None:
            rows[-NEW:] = new.sample(NEW, random_state=rng).to_dict("records")
        lot = Summary()
        for row in rows:
            lot.add(row, row["signals"], str(row["block"]), "")
        raised = {alarm.kind for alarm in usual.findings(lot).alarms}
        kinds.update(raised | ({"any"} if raised else set()))
    return {kind: count / DRAWS for kind, count in ({"any": 0} | kinds).items()}


def new_classes(data, folder, name):
    results = []
    for model, unseen in list(models(data, name).items())[1:]:
        found = answers(folder, name, bundle := promoted(model))
        known, new = found[found.truth != unseen], found[found.truth == unseen]
        with_new, without = alarms(bundle, known, new), alarms(bundle, known)
        results.append(
            {
                "new_marked": new.review.mean(),
                "known_marked": known.review.mean(),
                "new_at_10_percent": (new.novelty > known.novelty.quantile(0.9)).mean(),
                "auroc": roc_auc_score(found.truth == unseen, found.novelty),
                "lots_with_new": with_new["any"],
                "usual_lots": without["any"],
            }
        )
        if len(own := known[known.is_of_a_known_board]) < len(known):
            results[-1] |= {
                "known_boards_marked": own.review.mean(),
                "known_boards_with_new": alarms(bundle, own, new)["any"],
                "known_boards_usual": alarms(bundle, own)["any"],
            }
        show(data=name, unseen=unseen, **results[-1], with_new=with_new, without=without)
    show(data=name, mean=pd.DataFrame(results).mean().to_dict())


def drift(folder, name):
    """The blur is the first of `BLURS` that costs three points."""
    sharp = answers(folder, name, bundle := promoted(name))
    accuracy, taken = (sharp.label == sharp.truth).mean(), sharp[~sharp.review]
    automatic = {"share": len(taken) / len(sharp), "precision": (taken.label == taken.truth).mean()}
    show(data=name, accuracy=accuracy, automatic=automatic, usual_lots=alarms(bundle, sharp))
    show(data=name, known_boards_usual=alarms(bundle, sharp[sharp.is_of_a_known_board]))
    for radius in BLURS[name]:
        found = answers(folder, name, bundle, radius)
        loss = accuracy - (found.label == found.truth).mean()
        show(data=name, blur=radius, loss=loss, lots=alarms(bundle, found))
        if loss >= 0.03:
            break


def write_lot(folder, count):
    """DeepPCB's crops as a KLARF file with a stack, at synthetic places on 25 wafers."""
    record, rng = promoted("deeppcb").record, np.random.default_rng(0)
    crops = Dataset.open("deeppcb").pixels(record.preprocessing)[-count:, ..., 0]
    folder.mkdir()
    tifffile.imwrite(folder / "stack.tif", crops, photometric="minisblack", compression="lzw")
    dies = rng.integers((-24, -16), (24, 16), (count, 2)).tolist()
    defects = [Defect(0, die, rng.integers(4000, size=2), [n + 1]) for n, die in enumerate(dies)]
    wafers = {f"{wafer:02}": defects[wafer::25] for wafer in range(25)}
    (folder / "lot.klarf").write_text(flat(wafers, dict(enumerate(record.classes, 1))))
    return folder / "lot.klarf"


def watch(count, rounds=3):
    """Whole commands, in turns. `watch` also writes a table and a report."""
    with tempfile.TemporaryDirectory() as temporary:
        lot, out = write_lot(Path(temporary) / "in", count), Path(temporary) / "out"
        predict = ["predict", "line-deeppcb", lot, "--out", out / "copy.klarf"]
        lines = {
            "predict": predict,
            "predict_with_report": [*predict, "--report", out / "lot.html"],
            "watch": ["watch", "line-deeppcb", lot.parent, "--out", out, "--once"],
        }
        seconds = {name: [] for name in lines}
        for _ in range(rounds):
            for name, line in lines.items():
                seconds[name].append(timed(defectfarm, *line, as_json=False)[0])
                shutil.rmtree(out)
    show(defects=count, seconds={name: np.median(times) for name, times in seconds.items()})


def running_watch(count, rounds=3):
    """From a lot's landing to its copy, with `watch` already running. The first lot warms it up."""
    with tempfile.TemporaryDirectory() as temporary:
        inbox, out, seconds = Path(temporary) / "in", Path(temporary) / "out", []
        inbox.mkdir()
        with background(
            [sys.executable, "-m", "defectfarm", "watch", "line-deeppcb", inbox, "--out", out]
        ):
            for number in range(rounds + 1):
                write_lot(Path(temporary) / "tool", count).parent.rename(inbox / f"{number}")
                seconds.append(timed(wait_for, (out / f"{number}/lot.klarf").exists)[0])
    show(defects=count, seconds={"running_watch": np.median(seconds[1:])})


def other_commands():
    with tempfile.TemporaryDirectory() as folder:
        lot, model = write_lot(Path(folder) / "in", 5000), "line-deeppcb"
        for line in (
            ["inspect", lot, "--maps", f"{folder}/maps.html"],
            ["evaluate", model, "deeppcb", "--report", f"{folder}/report.html"],
            ["evaluate", model, "deeppcb", "--against", model],
            ["monitor", model],
            ["review", model, "--killer", "short"],
            ["rollback", model],
        ):
            show(command=line[0], seconds=timed(defectfarm, *line)[0])


def cost(data, before, rounds=12):
    """The endpoint's rate with and without all this, in turns. A bare crop is the worst case."""
    dataset, cut = Dataset.open("deeppcb"), promoted("deeppcb").record.preprocessing
    crops = dataset.pixels_of(cut, dataset.rows("test")[:400])
    frames = manifest(data, "deeppcb").query("split == 'test'")[:400].itertuples()
    forms = [
        form([Path(r.image).read_bytes()], pixel_x=str(r.pixel_x), pixel_y=str(r.pixel_y))
        for r in frames
    ]
    loads = {
        "crop": ([*map(images.encode, crops)], {}),
        "frame": ([f[0] for f in forms], forms[0][1]),
    }
    rates, addresses = defaultdict(list), {}
    with ExitStack() as stack:
        for name, root in (("before", before), ("now", ROOT)):
            with patch.dict(os.environ, PYTHONPATH=str(root / "lib")):
                addresses[name] = stack.enter_context(
                    server("defectfarm", "serve", "--replicas", "2")
                )
        for _, kind, name in product(range(rounds), loads, addresses):
            found = rate(f"{addresses[name]}/v1/models/line-deeppcb/predict", *loads[kind], 3)
            rates[kind, name].append(found["requests_per_second"])
    for kind in loads:
        ratios = np.divide(rates[kind, "now"], rates[kind, "before"])
        show(
            sent=kind,
            **{name: np.median(rates[kind, name]) for name in addresses},
            ratio=[*np.quantile(ratios, [0.25, 0.5, 0.75])],
        )


def main(
    data: Path,
    folder: Path,
    parts: Annotated[list[str] | None, typer.Argument()] = None,
    before: Path | None = None,
):
    use_workspace(folder)
    for name in CHOSEN:
        if not parts or name in parts:
            drift(folder, name)
            new_classes(data.resolve(), folder, name)
    if not parts or "watch" in parts:
        for count in (50, 5000):
            watch(count)
            running_watch(count)
        other_commands()
    if before and (not parts or "cost" in parts):
        cost(data.resolve(), before)


if __name__ == "__main__":
    typer.run(main)
