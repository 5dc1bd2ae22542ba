"""Turns a model's scores into probabilities that mean what they say."""

import numpy as np

from defectfarm.evaluation.metrics import Floats, Labels

_TEMPERATURES = np.geomspace(0.05, 20, 121)


def softmax(logits: Floats, temperature: float = 1.0) -> Floats:
    scaled = logits.astype(np.float64) / temperature
    powers = np.exp(scaled - scaled.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def fit_temperature(logits: Floats, truth: Labels) -> float:
    """The most likely temperature, with Platt's soft targets so that no errors is not certainty."""
    images, classes = logits.shape
    targets = np.full(logits.shape, 1 / (images + 2) / classes)
    targets[np.arange(images), truth] += (images + 1) / (images + 2)
    losses = [-(targets * np.log(softmax(logits, t).clip(1e-12))).sum() for t in _TEMPERATURES]
    return float(_TEMPERATURES[np.argmin(losses)])
