"""Scores how likely a defect is to be of a class that the model never learnt.

A new class either falls between known ones, which lowers the confidence, or beyond them, which
shows as distance in the embedding. The score is high if either is rare among held-out defects.
"""

import math
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from defectfarm.evaluation.metrics import Floats, Labels

FEWEST_HELD_OUT = 25
SUSPECT_SHARE = 0.08
"""Of the known defects, those that look most like new ones."""

_OWN_SHAPE = 0.3
_RIDGE = 0.05
_FEW_IMAGES = 20
_SIGNATURE = 128
_SIGNATURE_RIDGE = 10
"""Times `_RIDGE`."""
_SURPRISE_IN_A_SIGNATURE, _GREATEST_SURPRISE = 0.2, 7
_KNOTS = 200
_BEYOND = 10


@dataclass(frozen=True)
class ClassGaussians:
    """Each class's mean and covariance in the embedding."""

    means: Floats
    whiteners: Floats
    projection: Floats

    @classmethod
    def fit(cls, embeddings: Floats, labels: Labels, classes: int) -> Self:
        spread, width = embeddings.std(0) + 0.03, embeddings.shape[1]
        members = [embeddings[labels == code] for code in range(classes)]
        means = np.stack([(own if len(own) else embeddings).mean(0) for own in members])
        residuals = ((embeddings - means[labels]) / spread).astype(np.float64)
        shared = residuals.T @ residuals / len(residuals)
        ridge = (_RIDGE * shared.diagonal().mean() + 1e-6) * np.eye(width)

        def whitener(own: Floats) -> Floats:
            weight = _OWN_SHAPE / (len(own) + _FEW_IMAGES)
            covariance = weight * own.T @ own + (1 - weight * len(own)) * shared + ridge
            return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)) / spread)

        whiteners = np.stack([whitener(residuals[labels == code]) for code in range(classes)])
        axes = np.random.default_rng(0).normal(size=(width, min(width, _SIGNATURE)))
        evening = np.linalg.inv(np.linalg.cholesky(shared + _SIGNATURE_RIDGE * ridge)) / spread
        projection = evening.T @ np.linalg.qr(axes).Q
        return cls(*(np.ascontiguousarray(a, np.float32) for a in (means, whiteners, projection)))

    def distances(self, embeddings: Floats, answered: Labels) -> Floats:
        """Mahalanobis distances, each to the class that was answered."""
        pairs = zip(embeddings - self.means[answered], answered.tolist(), strict=True)
        return np.array([np.linalg.norm(self.whiteners[code] @ gap) for gap, code in pairs])

    def signature(self, embedding: Floats, surprises: Floats) -> str:
        """A short text that is close to those of alike defects. It holds no image."""
        short = (embedding - self.means.mean(0)) @ self.projection
        direction = short / (np.linalg.norm(short) + 1e-9)
        oddness = _SURPRISE_IN_A_SIGNATURE * np.minimum(surprises, _GREATEST_SURPRISE)
        return str(np.append(direction, oddness).astype("<f2").tobytes().hex())


def from_signatures(signatures: list[str]) -> Floats:
    values = np.frombuffer(bytes.fromhex("".join(signatures)), "<f2")
    return values.reshape(len(signatures), -1).astype(np.float32)


@dataclass(frozen=True)
class Novelty:
    gaussians: ClassGaussians
    knots: Floats
    """Rows of surprises, and of the held-out distances and doubts that have them."""

    @classmethod
    def fit(cls, gaussians: ClassGaussians, embeddings: Floats, probabilities: Floats) -> Self:
        """From held-out defects of the known classes."""
        surprises = np.linspace(0, math.log(len(embeddings)), _KNOTS)
        usual = _distances_and_doubts(gaussians, embeddings, probabilities)
        knots = np.vstack([surprises, np.quantile(usual, 1 - np.exp(-surprises), axis=1).T])
        # Past all that was seen, the score still grows.
        return cls(gaussians, np.column_stack([knots, knots[:, -1] + _BEYOND]))

    def _surprises(self, embeddings: Floats, probabilities: Floats) -> Floats:
        """Each defect's two, whose length together is its novelty.

        A surprise is minus the logarithm of the share of held-out defects that go further.
        """
        found = _distances_and_doubts(self.gaussians, embeddings, probabilities)
        return np.array([np.interp(found[n], self.knots[n + 1], self.knots[0]) for n in (0, 1)]).T

    def scores(
        self, embeddings: Floats, probabilities: Floats, suspect_above: float
    ) -> tuple[list[float], list[str | None]]:
        """Each defect's novelty, and the signatures of those above the limit."""
        surprises = self._surprises(embeddings, probabilities)
        scores = np.hypot(*surprises.T).tolist()
        return scores, [
            self.gaussians.signature(embeddings[n], surprises[n]) if score > suspect_above else None
            for n, score in enumerate(scores)
        ]

    def to_bytes(self) -> bytes:
        knots = np.ascontiguousarray(self.knots)
        return safetensors.numpy.save(asdict(self.gaussians) | {"knots": knots})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        knots = arrays.pop("knots")
        return cls(ClassGaussians(**arrays), knots)


def _distances_and_doubts(
    gaussians: ClassGaussians, embeddings: Floats, probabilities: Floats
) -> Floats:
    distances = gaussians.distances(embeddings, probabilities.argmax(1))
    return np.asarray(np.log(np.array([distances, 1 - probabilities.max(1)]) + 1e-6))


def limit_for(scores: list[float], share: float) -> float | None:
    """The conformal quantile, which about `share` of new known defects exceed."""
    place = math.ceil((len(scores) + 1) * (1 - share))
    return sorted(scores)[max(place, 1) - 1] if 0 < len(scores) >= place else None
