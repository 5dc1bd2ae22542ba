"""The two networks of Koutroulis et al. (2020): a SqueezeNet of about 1 MB at 90 px, and an MLP.

Max pooling commutes with ReLU and with concatenation, so it goes first here: the result is
the same and a quarter of the values pass through them.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from defectfarm.models.network import Network
from defectfarm.training.inputs import Shape
from defectfarm.training.tensors import flattened


class PooledFire(nn.Module):
    def __init__(self, inputs: int, squeeze: int, expand: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(inputs, squeeze, 1)
        self.expand1 = nn.Conv2d(squeeze, expand, 1)
        self.expand3 = nn.Conv2d(squeeze, expand, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(x).relu_()
        halves = max_pool2d(self.expand1(x), 2), max_pool2d(self.expand3(x), 2)
        return torch.cat(halves, 1).relu_()


class SqueezeNet(Network):
    smallest_size = 8

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.body = nn.Sequential(
            nn.BatchNorm2d(shape.channels),
            nn.Conv2d(shape.channels, 32, 3, padding=1),
            nn.MaxPool2d(2),
            nn.ReLU(inplace=True),
            PooledFire(32, 16, 64),
            PooledFire(128, 32, 128),
        )
        self.head = nn.Linear(256 * (shape.size // 8) ** 2, shape.classes)

    def logits(self, images: Tensor) -> Tensor:
        return torch.as_tensor(self.head(self.body(images).permute(0, 2, 3, 1).flatten(1)))


class Mlp(Network):
    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.layers = perceptron(shape.channels * shape.size**2, 64, 128, 64, shape.classes)

    def logits(self, images: Tensor) -> Tensor:
        return torch.as_tensor(self.layers(flattened(images)))


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
