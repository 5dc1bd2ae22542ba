"""The baseline perceptron of Koutroulis et al. (2020), on flattened pixels."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from defectfarm.models.classifier import Shape
from defectfarm.models.network import Network
from defectfarm.models.tensors import flattened


class Perceptron(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.layers = perceptron(shape.channels * shape.size**2, 64, 128, 64, shape.classes)

    def logits(self, images: Tensor) -> Tensor:
        return torch.as_tensor(self.layers(flattened(images)))


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
