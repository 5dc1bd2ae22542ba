"""Our own network: five convolutions, about 0.5 MB, at any image size."""

import math

import torch
from torch import Tensor, nn

from defectfarm.models.classifier import Shape
from defectfarm.models.lesson import Lesson
from defectfarm.models.network import Network
from defectfarm.models.recipe import Recipe
from defectfarm.models.tensors import as_images
from defectfarm.models.worker import Worker

COARSE = "compact-coarse"
_IMAGES_FOR_STATISTICS = 512


class Compact(Network):
    recipe = Recipe(
        epochs=30,
        fewest_steps=1000,
        round_steps=200,
        learning_rate=4e-3,
        weight_decay=0.05,
        one_cycle=True,
        augmented=True,
        label_smoothing=0.1,
        balance=0.5,
        consistency=True,
    )
    widths_and_strides: tuple[tuple[int, int], ...] = ((16, 2), (32, 2), (48, 1), (64, 2), (64, 1))
    largest_side = math.inf
    """Larger crops are averaged down by a whole factor."""
    smallest_size = 16
    mean: Tensor
    deviation: Tensor
    pools: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("mean", torch.zeros(shape.channels, 1, 1))
        self.register_buffer("deviation", torch.zeros(()))
        self._factor = max(1, math.ceil(shape.size / self.largest_side))
        step = self._factor * math.prod(stride for _, stride in self.widths_and_strides)
        self.register_buffer("pools", _centre_and_whole(shape.size // step))
        self.body = nn.Sequential()
        inputs = shape.channels
        for width, stride in self.widths_and_strides:
            # An even kernel keeps the middle of the image in the middle when it strides.
            self.body.append(nn.Conv2d(inputs, width, 2 + stride, stride, 1, bias=False))
            self.body.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
            inputs = width
        self.head = nn.Linear(2 * inputs, shape.classes)

    def images(self, pixels: Tensor) -> Tensor:
        return as_images(pixels, self._factor)

    def logits(self, images: Tensor) -> Tensor:
        return self._classify(self._embed(images))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        embedding = self._embed(images)
        return {"logits": self.of_seen_classes(self._classify(embedding)), "embedding": embedding}

    def _embed(self, images: Tensor) -> Tensor:
        features = self.body((images - self.mean) / self.deviation)
        with torch.autocast(images.device.type, enabled=False):
            # Pooling as a product keeps the gradient's channels last.
            return torch.flatten(self.pools @ features.permute(0, 2, 3, 1).flatten(1, 2).float(), 1)

    def _classify(self, embedding: Tensor) -> Tensor:
        with torch.autocast(embedding.device.type, enabled=False):
            return torch.as_tensor(self.head(embedding))

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        if not self.deviation:  # set once, since later rounds build on the same weights
            stride = 1 + len(lesson.rows) // _IMAGES_FOR_STATISTICS
            sample = self.images(lesson.pixels[lesson.rows[::stride].copy()])
            self.mean.copy_(sample.mean((0, 2, 3))[:, None, None])
            self.deviation.copy_((sample - self.mean).std().clamp(0.01))
        super().learn(lesson, worker)


class CoarseCompact(Compact):
    """As quick on the large crops that a backbone wants as on small ones."""

    largest_side = 80


def _centre_and_whole(side: int) -> Tensor:
    """Weights of two means: the defect is at the centre, and the whole adds its surroundings."""
    middle = ((torch.arange(side) - (side - 1) / 2).abs() < 1).float()
    pools = torch.stack([middle.outer(middle).flatten(), torch.ones(side**2)])
    return pools / pools.sum(1, keepdim=True)
