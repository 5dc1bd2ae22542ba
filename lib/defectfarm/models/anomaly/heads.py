"""The two supervised anomaly detectors of Alam and Kehtarnavaz."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from defectfarm.models.anomaly.base import DEFECTIVE, GOOD, AnomalyDetector
from defectfarm.models.backbones import Vgg16
from defectfarm.models.classifiers.paper_networks import perceptron
from defectfarm.training.config import TrainConfig
from defectfarm.training.context import StateDict, TrainContext
from defectfarm.training.devices import seeded
from defectfarm.training.early_stopping import fit_until_stale
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.training.tensors import flattened

_MOST_EPOCHS = 500
_CODE = 64


class _WithHead(AnomalyDetector):
    Config = TrainConfig
    head: nn.Module

    def code(self, features: Tensor) -> Tensor:
        return features

    def score(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(self.code(features))
        return logits[:, DEFECTIVE] - logits[:, GOOD]

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        self._learn_head(inputs, context, context.restore() or {})

    def _learn_head(self, inputs: FitInputs, context: TrainContext, stages: StateDict) -> None:
        with torch.no_grad():
            batches = self.feature_batches(inputs.crops, np.arange(len(inputs.crops)), context)
            codes = torch.cat([self.code(batch) for batch in batches])

        def losses(rows: Tensor, labels: Tensor) -> Tensor:
            return cross_entropy(self.head(codes[rows]), labels, reduction="none")

        fit_until_stale(
            self.head, losses, _MOST_EPOCHS, self.config, inputs, context, stages, "head"
        )


class VggHead(_WithHead):
    backbone_type = Vgg16

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.head = perceptron(Vgg16.view_shape[0] * len(shape.views), 512, 2)


class AutoencoderMlp(_WithHead):
    usual_size = 128

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.encoder = nn.Linear(shape.channels * shape.size**2, _CODE)
        self.head = perceptron(_CODE, 64, 32, 2)

    def code(self, features: Tensor) -> Tensor:
        return torch.relu(self.encoder(flattened(features)))

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        with seeded(inputs.seed):
            decoder = nn.Linear(_CODE, self.encoder.in_features).to(context.device)

        def losses(rows: Tensor, labels: Tensor) -> Tensor:
            images = self.images(inputs.crops[rows])
            rebuilt: Tensor = decoder(self.code(images)).sigmoid() - 0.5
            return (rebuilt - flattened(images)).square().mean(1)

        autoencoder, stages = nn.ModuleList([self.encoder, decoder]), context.restore() or {}
        fit_until_stale(
            autoencoder, losses, _MOST_EPOCHS, self.config, inputs, context, stages, "autoencoder"
        )
        self._learn_head(inputs, context, stages)
