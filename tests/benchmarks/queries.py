"""Choosing 128 from a synthetic pool, beside scikit-activeml with the same strategy.

Both get the embeddings, 128 wide, and a fitted model of 6 classes, with 200 labels in hand.
    python -m tests.benchmarks.queries
"""

import tracemalloc

import numpy as np
from skactiveml import pool as theirs
from skactiveml.classifier import SklearnClassifier
from sklearn.linear_model import LogisticRegression

from defectfarm.active.candidates import Candidates
from defectfarm.active.strategies import STRATEGIES
from tests.benchmarks.harness import show, timed

LABELLED, BATCH = 200, 128
PEERS = {
    "least_margin": theirs.UncertaintySampling("margin_sampling"),
    "entropy": theirs.UncertaintySampling("entropy"),
    "badge": theirs.Badge(),
    "core_set": theirs.CoreSet(),
    "typiclust": theirs.TypiClust(k=20),
    "herding": theirs.MaxHerding(),
}
WITHOUT_A_MODEL = ("core_set", "typiclust", "herding")


def pool_of(size):
    random = np.random.default_rng(0)
    blobs = random.integers(60, size=size + LABELLED)
    points = random.standard_normal((len(blobs), 128), np.float32)
    points += random.standard_normal((60, 128), np.float32)[blobs]
    labels = np.where(np.arange(len(blobs)) < LABELLED, blobs % 6, np.nan)
    return points, labels, SklearnClassifier(LogisticRegression()).fit(points, labels)


def ours(name, points, model):
    def ask(rows):
        return model.predict_proba(found := points[rows]), found

    rows = np.arange(LABELLED, len(points))
    return STRATEGIES[name](Candidates(rows, ask, BATCH, np.arange(LABELLED)))


def main():
    points, labels, model = pool_of(20_000)
    for name, peer in PEERS.items():
        needs = {} if name in WITHOUT_A_MODEL else {"clf": model, "fit_clf": False}
        # MaxHerding passes over a pool × pool matrix for each pick, so it is timed on two.
        batch = 2 if name == "herding" else BATCH
        peer_seconds = min(
            timed(peer.query, points, labels, batch_size=batch, **needs)[0] for _ in range(2)
        )
        seconds = min(timed(ours, name, points, model)[0] for _ in range(2))
        show(
            strategy=name,
            seconds=seconds,
            peer_batch=batch,
            peer=peer_seconds,
            ratio=peer_seconds / seconds,
        )
    points, labels, model = pool_of(300_000)
    for name in PEERS:
        tracemalloc.start()
        seconds = timed(ours, name, points, model)[0]
        gigabytes = (points.nbytes + tracemalloc.get_traced_memory()[1]) / 1e9
        tracemalloc.stop()
        show(strategy=name, pool=300_000, seconds=seconds, gigabytes=gigabytes)


if __name__ == "__main__":
    main()
