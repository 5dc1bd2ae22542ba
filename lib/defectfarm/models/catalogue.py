"""The models that a job can name. Add a model with one file and one line here."""

from typing import Annotated

import torch

from defectfarm.errors import UserError
from defectfarm.models.classifier import Classifier, Shape, Training
from defectfarm.models.compact import Compact
from defectfarm.models.mlp import Perceptron
from defectfarm.models.squeezenet import SqueezeNet
from defectfarm.models.svm import SupportVectors
from defectfarm.settings import one_of

MODELS: dict[str, type[Classifier]] = {
    "compact": Compact,
    "squeezenet": SqueezeNet,
    "mlp": Perceptron,
    "svm": SupportVectors,
}


class Learner(Training):
    model: Annotated[str, one_of(MODELS, "model")] = "compact"
    """`compact` (ours), or the paper's `squeezenet`, `svm` or `mlp`."""

    def check_size(self, size: int) -> None:
        if size < (smallest := MODELS[self.model].smallest_size):
            raise UserError(f"size is {size}, and the model {self.model} needs {smallest} or more.")


def build(name: str, shape: Shape, seed: int = 0, device: torch.device | None = None) -> Classifier:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = MODELS[name](shape)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
