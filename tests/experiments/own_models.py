"""Models as a user writes them, for jobs to name as `package.module:Class`."""

import torch
from torch import nn

from defectfarm.models.classifier import Classifier
from defectfarm.models.network import Network
from defectfarm.training.config import ModelConfig, TrainConfig


class SmallConfig(TrainConfig):
    width: int = 4


class Small(Network):
    """Its `backbone` learns, unlike those of the listed models."""

    Config = SmallConfig

    def __init__(self, shape, config):
        super().__init__(shape, config)
        self.backbone = nn.Linear(shape.channels * shape.size**2, config.width)
        self.head = nn.Linear(config.width, shape.classes)

    def logits(self, images):
        return self.head(self.backbone(images.flatten(1)))

    def outputs(self, images):
        return {"logits": self(images), "embedding": self.backbone(images.flatten(1))}


class NearestMean(Classifier):
    """It learns without the training loop, and has no embedding."""

    def __init__(self, shape, config):
        super().__init__(shape, config)
        self.register_buffer("means", torch.zeros(shape.classes, shape.channels * shape.size**2))

    def logits(self, images):
        return -torch.cdist(images.flatten(1), self.means)

    def learn(self, inputs, context):
        for label in set(inputs.labels.tolist()):
            images = self.images(inputs.crops[inputs.rows[inputs.labels == label]])
            self.means[label] = images.flatten(1).mean(0)


class ShapedConfig(ModelConfig):
    aspect: float = 2


class Shaped(NearestMean):
    """Its setting has the name of one that the default detector works out from the frames."""

    Config = ShapedConfig


class ClashingConfig(ModelConfig):
    seed: int = 1


class Clashing(NearestMean):
    Config = ClashingConfig
