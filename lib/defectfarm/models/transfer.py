"""Classifiers on a pretrained backbone: frozen under a light head, or fine-tuned."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from defectfarm.data.datasets import Rows
from defectfarm.evaluation.metrics import Floats, Labels
from defectfarm.models.backbones import Pooled, PooledDinoV2, PooledResNet18
from defectfarm.models.classifier import Classifier, Shape
from defectfarm.models.devices import Precision
from defectfarm.models.kernel_head import KernelHead
from defectfarm.models.lesson import Lesson
from defectfarm.models.network import Network
from defectfarm.models.randomness import random_stream
from defectfarm.models.recipe import Recipe
from defectfarm.models.worker import Worker

USUAL_SIZE = 182
_EMBEDDING = 256
_ROWS_AT_ONCE = 2048
_BALANCE = 0.25
_LAYER_DECAY = 0.8


class Frozen(Classifier):
    """Features are computed once on a node, so a round takes a second."""

    backbone_type: type[Pooled]
    usual_size = USUAL_SIZE
    data_parallel = True  # each worker finds the same head
    projection: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.backbone, self.head = self.backbone_type(shape.size), KernelHead()
        axes = torch.randn(*self.backbone.output_shape, _EMBEDDING, generator=random_stream(0))
        self.register_buffer("projection", axes / _EMBEDDING**0.5, persistent=False)
        self._precision: Precision = "auto"
        self._worker: Worker | None = None

    def load_pretrained(self) -> None:
        self.backbone.load_pretrained()

    def logits(self, images: Tensor) -> Tensor:
        return torch.as_tensor(self.head(self.backbone(images)))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        return self._from_features(self.backbone(images))

    def _from_features(self, features: Tensor) -> dict[str, Tensor]:
        embedding = self.head.standardised(features) @ self.projection
        return {"logits": self.of_seen_classes(self.head(features)), "embedding": embedding}

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        self._precision, self._worker = lesson.training.precision, worker
        self._fit_head(self.head, self._features(lesson.pixels, lesson.rows), lesson)
        lesson.on_progress(1, 1)

    def _fit_head(self, head: KernelHead, features: Tensor, lesson: Lesson) -> None:
        weights = lesson.class_weights(self.shape.classes).to(features.device) ** _BALANCE
        head.fit(features, torch.from_numpy(lesson.labels).to(features.device), weights)

    def cross_validate(self, lesson: Lesson, folds: Labels) -> Floats:
        """Each row's logits from a head that learnt the other folds. Its own head is untouched."""
        self._precision = lesson.training.precision
        features = self._features(lesson.pixels, lesson.rows)
        logits = np.empty((len(folds), self.shape.classes), np.float32)
        for fold in np.unique(folds):
            head, kept = KernelHead(), folds != fold
            others = replace(lesson, rows=lesson.rows[kept], labels=lesson.labels[kept])
            self._fit_head(head, features[torch.from_numpy(kept)], others)
            held_out = features[torch.from_numpy(~kept)]
            logits[~kept] = self.of_seen_classes(head(held_out)).cpu().numpy()
        return logits

    def _features(self, pixels: Tensor, rows: Rows) -> Tensor:
        """Always in the precision of training, so that the cached ones serve."""
        worker = self._worker or Worker(pixels.device)
        return self.backbone.features(pixels, rows, self._precision, worker)

    def describe_unlabelled(self, pixels: Tensor, rows: Rows, worker: Worker) -> Tensor:
        self._worker = worker
        features = self._features(pixels, rows).float()
        return (
            (features - features.mean(0)) / (features.std(0, correction=0) + 1e-2) @ self.projection
        )

    def _examine(self, pixels: Tensor, rows: Rows, precision: Precision) -> list[dict[str, Tensor]]:
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        return [self._from_features(self._features(pixels, part)) for part in parts]


class FrozenDinoV2(Frozen):
    backbone_type = PooledDinoV2


class FrozenResNet18(Frozen):
    backbone_type = PooledResNet18


class Tuned(Network):
    """Every layer learns, the early ones more slowly. It wants a GPU."""

    backbone_type: type[Pooled]
    usual_size = USUAL_SIZE
    recipe = Recipe(
        epochs=8,
        fewest_steps=150,
        round_steps=100,
        learning_rate=5e-5,
        weight_decay=0.05,
        one_cycle=True,
        augmented=True,
        label_smoothing=0.1,
        balance=_BALANCE,
    )
    stackable = False
    is_loaded: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.body = self.backbone_type(shape.size)
        (width,) = self.body.output_shape
        self.head = nn.Sequential(
            nn.BatchNorm1d(width, affine=False), nn.Linear(width, shape.classes)
        )
        nn.init.zeros_(self.head.get_parameter("1.weight"))
        self.register_buffer("is_loaded", torch.tensor(False))

    def logits(self, images: Tensor) -> Tensor:
        return torch.as_tensor(self.head(self.body(images)))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        features = self.head[0](self.body(images))
        embedding = features[:, :: 1 + features.shape[1] // _EMBEDDING]
        return {"logits": self.of_seen_classes(self.head[1](features)), "embedding": embedding}

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        if not self.is_loaded:
            self.body.load_pretrained()
            self.is_loaded.fill_(True)
        for weights in self._stages():
            for weight in weights:
                weight.requires_grad_(True)
        super().learn(lesson, worker)

    def parameter_groups(self) -> list[dict[str, Any]]:
        stages = enumerate(reversed(self._stages()))
        groups = [{"params": weights, "share": _LAYER_DECAY**depth} for depth, weights in stages]
        return [{"params": list(self.head.parameters()), "share": 5}, *groups]

    def _stages(self) -> list[list[nn.Parameter]]:
        """From the input on, as timm groups them."""
        from timm.models import group_parameters

        network = self.body.network
        found = group_parameters(network, network.group_matcher(coarse=True), return_values=True)
        return [found[stage] for stage in sorted(found)]


class TunedDinoV2(Tuned):
    backbone_type = PooledDinoV2


class TunedResNet18(Tuned):
    backbone_type = PooledResNet18
    recipe = replace(Tuned.recipe, learning_rate=1e-3)
