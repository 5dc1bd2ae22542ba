"""Our own network: five convolutions, about 0.5 MB, at any image size."""

import torch
from torch import Tensor, nn

from defectfarm.models.classifier import Lesson, Shape, as_images
from defectfarm.models.network import Network, Recipe
from defectfarm.models.worker import Worker

_WIDTHS_AND_STRIDES = ((16, 2), (32, 2), (48, 1), (64, 2), (64, 1))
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
    )
    smallest_size = 16
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("mean", torch.zeros(shape.channels, 1, 1))
        self.register_buffer("deviation", torch.zeros(()))
        self.body = nn.Sequential()
        inputs = shape.channels
        for width, stride in _WIDTHS_AND_STRIDES:
            # An even kernel keeps the middle of the image in the middle when it strides.
            self.body.append(nn.Conv2d(inputs, width, 2 + stride, stride, 1, bias=False))
            self.body.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
            inputs = width
        self.head = nn.Linear(2 * inputs, shape.classes)

    def logits(self, images: Tensor) -> Tensor:
        features = self.body((images - self.mean) / self.deviation).float()
        # The defect is at the centre of its crop, and the mean adds its surroundings.
        side = self.shape.size // 8
        middle = slice((side - 1) // 2, side // 2 + 1)
        pooled = features[:, :, middle, middle].mean((2, 3)), features.mean((2, 3))
        with torch.autocast(images.device.type, enabled=False):
            return torch.as_tensor(self.head(torch.cat(pooled, 1)))

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        if not self.deviation:  # set once, since later rounds build on the same weights
            stride = 1 + len(lesson.rows) // _IMAGES_FOR_STATISTICS
            sample = as_images(lesson.pixels[lesson.rows[::stride].copy()])
            self.mean.copy_(sample.mean((0, 2, 3))[:, None, None])
            self.deviation.copy_((sample - self.mean).std().clamp(0.01))
        super().learn(lesson, worker)
