"""Our own network: five convolutions, about 0.5 MB, at any image size."""

import math
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from defectfarm.models.changes import change_weights, difference
from defectfarm.models.network import Network
from defectfarm.settings import INLINE
from defectfarm.training.config import AugmentationConfig, Recipe, TrainConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.training.tensors import as_images

COARSE = "compact-coarse"
_IMAGES_FOR_STATISTICS = 512


class CompactConfig(TrainConfig):
    augmentation: Annotated[AugmentationConfig, INLINE]
    use_pool: bool = True
    """Whether it also learns from the train split's images that have no label."""


class Compact(Network):
    Config = CompactConfig
    recipe = Recipe(
        epochs=30,
        fewest_steps=1000,
        round_steps=200,
        learning_rate=4e-3,
        weight_decay=0.05,
        one_cycle=True,
        label_smoothing=0.1,
        balance=0.5,
    )
    widths_and_strides: tuple[tuple[int, int], ...] = ((16, 2), (32, 2), (48, 1), (64, 2), (64, 1))
    largest_side = math.inf
    """Larger crops are averaged down by a whole factor."""
    smallest_size = 16
    mean: Tensor
    deviation: Tensor
    pools: Tensor

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.register_buffer("mean", torch.zeros(shape.channels, 1, 1))
        self.register_buffer("deviation", torch.zeros(()))
        self._factor = max(1, math.ceil(shape.size / self.largest_side))
        step = self._factor * math.prod(stride for _, stride in self.widths_and_strides)
        self._side = shape.size // step
        self.register_buffer("pools", _centre_and_whole(self._side))
        self.body = nn.Sequential()
        inputs = shape.channels + shape.view_channels * (shape.reference is not None)
        for width, stride in self.widths_and_strides:
            # An even kernel keeps the middle of the image in the middle when it strides.
            self.body.append(nn.Conv2d(inputs, width, 2 + stride, stride, 1, bias=False))
            self.body.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
            inputs = width
        self.head = nn.Linear(2 * inputs, shape.classes)

    def images(self, pixels: Tensor) -> Tensor:
        return as_images(pixels, self._factor)

    def logits(self, images: Tensor) -> Tensor:
        return self.classify(self.embed(images))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        embedding = self.embed(images)
        return {"logits": self.of_seen_classes(self.classify(embedding)), "embedding": embedding}

    def embed(self, images: Tensor) -> Tensor:
        planes = (images - self.mean) / self.deviation
        pools = self.pools
        if self.shape.reference is not None:
            differences = difference(images, self.shape)
            planes = torch.cat([planes, differences / self.deviation], 1)
            # The places that differ from the reference stand in for the whole.
            changed = change_weights(differences, self._side).flatten(2)
            pools = torch.cat([pools[:1].expand_as(changed), changed], 1)
        features = self.body(planes)
        with torch.autocast(images.device.type, enabled=False):
            # Pooling as a product keeps the gradient's channels last.
            return torch.flatten(pools @ features.permute(0, 2, 3, 1).flatten(1, 2).float(), 1)

    def classify(self, embedding: Tensor) -> Tensor:
        with torch.autocast(embedding.device.type, enabled=False):
            return torch.as_tensor(self.head(embedding))

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        if not self.deviation:  # set once, since later rounds build on the same weights
            stride = 1 + len(inputs.rows) // _IMAGES_FOR_STATISTICS
            sample = self.images(inputs.crops[inputs.rows[::stride].copy()])
            self.mean.copy_(sample.mean((0, 2, 3))[:, None, None])
            self.deviation.copy_((sample - self.mean).std().clamp(0.01))
        super().learn(inputs, context)


class CoarseCompact(Compact):
    """As quick on the large crops that a backbone wants as on small ones."""

    largest_side = 80


def _centre_and_whole(side: int) -> Tensor:
    """Weights of two means: the defect is at the centre, and the whole adds its surroundings."""
    middle = ((torch.arange(side) - (side - 1) / 2).abs() < 1).float()
    pools = torch.stack([middle.outer(middle).flatten(), torch.ones(side**2)])
    return pools / pools.sum(1, keepdim=True)
