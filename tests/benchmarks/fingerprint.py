"""How well a small network tells made images from real good ones, with the defect masked out.

The mask is the square around a made image's strongest change, and its untouched original gets the
same one. An AUROC of 0.5 means that no trace is left outside it. The images are synthetic drops.
    python -m tests.benchmarks.fingerprint
"""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import avg_pool2d

from defectfarm.data.demo import open_or_generate
from defectfarm.experiments.rare import Draw, RareDefectConfig
from defectfarm.models.registry import build
from defectfarm.synthesis.cyclegan.config import CycleGanConfig
from defectfarm.synthesis.cyclegan.sampling import make
from defectfarm.synthesis.transplant.grafts import transplant
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops
from defectfarm.training.inputs import FitInputs, Shape
from tests.benchmarks.harness import cold_workspace, show

SIZE, MASK, COUNT = 32, 16, 600


def masked(made):
    change = (made.crops.float() - made.originals).abs().mean(3)[:, None]
    corners = avg_pool2d(change, MASK, 1).flatten(1).argmax(1)
    pairs = torch.stack([made.originals, made.crops], 1)
    for pair, corner in zip(pairs, corners.tolist(), strict=True):
        y, x = divmod(corner, SIZE - MASK + 1)
        pair[:, y : y + MASK, x : x + MASK] = 128
    return pairs.flatten(0, 1)


def auroc(made):
    """Tested on pairs whose good image the network has not seen."""
    crops, labels = ArrayCrops(masked(made)), np.tile([0, 1], len(made.crops))
    held_out = (made.sources % 4 == 0).repeat(2)
    rows = np.flatnonzero(~held_out)
    model = build("compact", Shape(3, SIZE, 2), {"epochs": 12})
    model.fit(FitInputs(crops, rows, labels[rows]), TrainContext())
    logits = model.predict(crops, np.flatnonzero(held_out))
    return roc_auc_score(labels[held_out], logits[:, 1] - logits[:, 0])


def main():
    dataset, context = open_or_generate("demo-epoxy"), TrainContext()
    cut = dataset.preprocessing("auto", SIZE, None)
    crops, draw = context.crops(dataset, cut), Draw(RareDefectConfig(), dataset, 0)
    # Its defects are local, so that a mask can hide them.
    label = dataset.record.classes.index("excess")
    real, ways = crops[draw.by_class[label][:16]], {}
    for pairs in (120, 1200):
        settings = CycleGanConfig(size=SIZE, width=8, pairs=pairs, beta=0, gamma=0)
        gan, _, rows = draw.train_generator(settings, label, cut, context)
        ways[f"cyclegan, {pairs} pairs"] = make(
            gan.averaged[1], gan.region, crops[rows], real, COUNT, True
        )
    restorer = draw.train_restorer(good := crops[draw.good], cut, context)
    ways["transplant"] = transplant(
        restorer, good, real, COUNT, torch.Generator().manual_seed(0), draw.stretch, True
    )
    for name, made in ways.items():
        show(method=name, auroc=auroc(made), passed=len(made.kept) / len(made.crops))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with cold_workspace():
        main()
