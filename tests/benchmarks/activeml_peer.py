"""The same simulations with scikit-activeml: frozen embeddings, a light classifier, and a strategy.

The embeddings are DINOv2-S class tokens at 224 px, from the same crops, on one core.
    python -m tests.benchmarks.activeml_peer DATA
"""

import time
from pathlib import Path

import numpy as np
import torch
import typer
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge, UncertaintySampling
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.models.backbones import DinoV2
from defectfarm.training.devices import mixed_precision
from defectfarm.training.inputs import Shape
from defectfarm.training.tensors import as_images, resized
from tests.benchmarks.harness import cold_workspace, show

CROPS = {"deeppcb": 64, "wafer-optical": 180}
BATCH, BUDGET, SEEDS = 50, 700, 5
STRATEGIES = {
    "margin": lambda seed: UncertaintySampling("margin_sampling", random_state=seed),
    "badge": lambda seed: Badge(random_state=seed),
}


@torch.no_grad()
def embed(pixels):
    (backbone := DinoV2(Shape(pixels.shape[-1], pixels.shape[1], 2))).load_pretrained()
    with mixed_precision(torch.device("cpu")):
        batches = (resized(as_images(part), 224) for part in torch.from_numpy(pixels).split(8))
        found = [backbone.network((part - backbone.mean) / backbone.deviation) for part in batches]
    return torch.cat(found).float().numpy()


def curve(strategy, seed, pool, truth, test, answers):
    began, labels = time.perf_counter(), np.full(len(pool), np.nan)
    model = SklearnClassifier(
        LogisticRegression(max_iter=1000), classes=np.unique(truth), random_state=seed
    )
    picks = np.random.default_rng(seed).permutation(len(pool))[:BATCH]
    for _ in range(BUDGET // BATCH):
        labels[picks] = truth[picks]
        yield (model.fit(pool, labels).predict(test) == answers).mean(), time.perf_counter() - began
        picks = strategy.query(pool, labels, model, fit_clf=False, batch_size=BATCH)


def main(data: Path):
    torch.set_num_threads(1)
    for name, crop in CROPS.items():
        with cold_workspace(), threadpool_limits(1):
            api.import_dataset(data / name / "manifest.csv", name=name)
            dataset = Dataset.open(name)
            pixels = dataset.pixels(dataset.preprocessing(crop, crop))
            pool, test = dataset.labelled("train"), dataset.labelled("test")
            began = time.process_time()
            split = (
                embed(pixels[pool]),
                dataset.labels[pool],
                embed(pixels[test]),
                dataset.labels[test],
            )
            show(data=name, embedding_core_seconds=time.process_time() - began)
            for kind, make in STRATEGIES.items():
                means = np.mean([[*curve(make(s), s, *split)] for s in range(SEEDS)], 0)
                show(strategy=kind, curve={BATCH * n: [*mean] for n, mean in enumerate(means, 1)})


if __name__ == "__main__":
    typer.run(main)
