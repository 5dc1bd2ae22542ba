"""The two supervised recognisers of Alam and Kehtarnavaz."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from defectfarm.models.backbones import Vgg16
from defectfarm.models.classifier import Shape
from defectfarm.models.lesson import Lesson
from defectfarm.models.mlp import perceptron
from defectfarm.models.randomness import seeded
from defectfarm.models.recognisers.base import DEFECTIVE, GOOD, Recogniser
from defectfarm.models.recognisers.early_stopping import fit_until_stale
from defectfarm.models.tensors import flattened
from defectfarm.models.worker import State, Worker

_MOST_EPOCHS = 500
_CODE = 64


class _WithHead(Recogniser):
    head: nn.Module

    def code(self, features: Tensor) -> Tensor:
        return features

    def score(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(self.code(features))
        return logits[:, DEFECTIVE] - logits[:, GOOD]

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        self._learn_head(lesson, worker, worker.restore() or {})

    def _learn_head(self, lesson: Lesson, worker: Worker, stages: State) -> None:
        with torch.no_grad():
            codes = torch.cat([self.code(self.features(part)) for part in lesson.pixels.split(64)])

        def losses(rows: Tensor, labels: Tensor) -> Tensor:
            return cross_entropy(self.head(codes[rows]), labels, reduction="none")

        fit_until_stale(self.head, losses, _MOST_EPOCHS, lesson, worker, stages, "head")


class VggHead(_WithHead):
    backbone_type = Vgg16

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.head = perceptron(*Vgg16.output_shape, 512, 2)


class AutoencoderMlp(_WithHead):
    usual_size = 128

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.encoder = nn.Linear(shape.channels * shape.size**2, _CODE)
        self.head = perceptron(_CODE, 64, 32, 2)

    def code(self, features: Tensor) -> Tensor:
        return torch.relu(self.encoder(flattened(features)))

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        with seeded(lesson.seed):
            decoder = nn.Linear(_CODE, self.encoder.in_features).to(worker.device)

        def losses(rows: Tensor, labels: Tensor) -> Tensor:
            images = self.features(lesson.pixels[rows])
            rebuilt: Tensor = decoder(self.code(images)).sigmoid() - 0.5
            return (rebuilt - flattened(images)).square().mean(1)

        autoencoder, stages = nn.ModuleList([self.encoder, decoder]), worker.restore() or {}
        fit_until_stale(autoencoder, losses, _MOST_EPOCHS, lesson, worker, stages, "autoencoder")
        self._learn_head(lesson, worker, stages)
