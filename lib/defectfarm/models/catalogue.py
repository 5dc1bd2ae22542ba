"""The models that a job can name. Add a model with one file and one line here."""

from typing import Annotated

import torch

from defectfarm.models.auto import Auto
from defectfarm.models.classifier import Classifier, Shape
from defectfarm.models.compact import COARSE, CoarseCompact, Compact
from defectfarm.models.devices import channels_last
from defectfarm.models.lesson import Training
from defectfarm.models.mlp import Perceptron
from defectfarm.models.randomness import seeded
from defectfarm.models.recognisers import RECOGNISERS
from defectfarm.models.squeezenet import SqueezeNet
from defectfarm.models.svm import SupportVectors
from defectfarm.models.transfer import FrozenDinoV2, FrozenResNet18, TunedDinoV2, TunedResNet18
from defectfarm.settings import one_of

RECOGNISER = "recogniser:"
MODELS: dict[str, type[Classifier]] = {
    "auto": Auto,
    "compact": Compact,
    COARSE: CoarseCompact,
    "dinov2": FrozenDinoV2,
    "dinov2-tuned": TunedDinoV2,
    "resnet18": FrozenResNet18,
    "resnet18-tuned": TunedResNet18,
    "squeezenet": SqueezeNet,
    "mlp": Perceptron,
    "svm": SupportVectors,
}


class Learner(Training):
    model: Annotated[str, one_of(MODELS, "model")] = "auto"
    """`auto` chooses from the labels. docs/active-learning.md lists the others."""

    def check_size(self, size: int) -> None:
        MODELS[self.model].check_size(self.model, size)


def build(name: str, shape: Shape, seed: int = 0, device: torch.device | None = None) -> Classifier:
    """`name` is one of `MODELS`, or `recogniser:` and one of `RECOGNISERS`."""
    kind = MODELS.get(name) or RECOGNISERS[name.removeprefix(RECOGNISER)]
    with seeded(seed):
        return channels_last(kind(shape), device)
