"""The baseline RBF support vector machine of Koutroulis et al. (2020), on flattened pixels.

scikit-learn solves it. The kernel and the decision are tensor operations, which are much faster
and export like any network.
"""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from defectfarm.errors import LimitError
from defectfarm.models.classifier import Classifier
from defectfarm.training.config import ModelConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.training.tensors import as_images, flattened

MOST_LABELS = 20_000


class SvmConfig(ModelConfig):
    svm_c: float = Field(100, gt=0)
    """The SVM's penalty for errors."""


class SupportVectors(Classifier):
    Config = SvmConfig
    vectors: Tensor
    lengths: Tensor
    gamma: Tensor
    coefficients: Tensor
    """Support vectors × pairs of classes."""
    intercepts: Tensor
    sides: Tensor
    """Pairs × classes: 1 for the class that a positive decision favours, -1 for the other."""

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        for name in ("vectors", "lengths", "gamma", "coefficients", "intercepts", "sides"):
            self.register_buffer(name, torch.empty(0))

    def logits(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            decisions = self._kernel(flattened(images)) @ self.coefficients + self.intercepts
            votes = (decisions.sign() @ self.sides + self.sides.abs().sum(0)) / 2
            leaning = decisions @ self.sides
            # As in scikit-learn: votes decide, and the decision values break ties.
            return votes + leaning / (3 * (leaning.abs() + 1))

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        from sklearn.svm import SVC  # slow to import, and only fitting needs it

        if len(inputs.rows) > MOST_LABELS:
            raise LimitError(f"The SVM takes at most {MOST_LABELS:,} labelled images.")
        self.vectors = flattened(as_images(inputs.crops[inputs.rows]))
        self.lengths = self.vectors.square().sum(1)
        self.gamma = 1 / (self.vectors.shape[1] * self.vectors.var(correction=0)).clamp(1e-9)
        classes = np.unique(inputs.labels)
        pairs = list(combinations(classes.tolist(), 2))
        # One idle pair keeps every tensor non-empty when there is a single class.
        coefficients = np.zeros((len(inputs.rows), max(1, len(pairs))))
        intercepts = np.zeros(coefficients.shape[1])
        sides = np.zeros((len(intercepts), self.shape.classes))
        kernel = self._kernel(self.vectors).cpu().numpy()
        weights = dict(enumerate(self.class_weights(inputs).tolist()))
        for pair, (first, second) in enumerate(pairs):
            members = np.flatnonzero(np.isin(inputs.labels, (first, second)))
            balance = {label: weights[label] for label in (first, second)}
            machine = SVC(C=self.config.svm_c, kernel="precomputed", class_weight=balance)
            machine.fit(kernel[np.ix_(members, members)], inputs.labels[members])
            coefficients[members[machine.support_], pair] = machine.dual_coef_[0]
            intercepts[pair] = machine.intercept_[0]
            sides[pair, [first, second]] = -1, 1
        used = np.flatnonzero(coefficients.any(1)) if pairs else np.arange(1)
        self.vectors, self.lengths = self.vectors[used.tolist()], self.lengths[used.tolist()]
        self.coefficients, self.intercepts, self.sides = (
            self.vectors.new_tensor(values) for values in (coefficients[used], intercepts, sides)
        )
        inputs.on_progress(1, 1)

    def _kernel(self, points: Tensor) -> Tensor:
        distances = (
            points.square().sum(1, keepdim=True) + self.lengths - 2 * points @ self.vectors.T
        )
        return (-self.gamma * distances).exp()
