"""Classifiers on a pretrained backbone: frozen under a light head, or fine-tuned."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.metrics import Floats, Labels
from defectfarm.models.backbones import Pooled, PooledAtto, PooledDinoV2, PooledResNet18
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers.kernel_head import Features, KernelHead
from defectfarm.models.network import Network
from defectfarm.models.pretrained import weights_file
from defectfarm.settings import INLINE
from defectfarm.training.config import (
    AugmentationConfig,
    ModelConfig,
    Precision,
    Recipe,
    TrainConfig,
)
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.devices import FloatPrecision, random_stream
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.training.shards import in_shards
from defectfarm.training.tensors import as_images, resized

ATTO = "convnext-atto"
USUAL_SIZE = 182
_EMBEDDING = 256
_ROWS_AT_ONCE = 2048
_BALANCE = 0.25
_LAYER_DECAY = 0.8


class FrozenConfig(ModelConfig):
    precision: Precision = "auto"


@dataclass(frozen=True)
class _CachedFeatures:
    read: Callable[[Rows], Tensor]
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: slice) -> Tensor:
        return self.read(self.rows[places])


class Frozen(Classifier):
    """Features are computed once, so a round takes a second."""

    Config = FrozenConfig
    backbone_type: type[Pooled]
    usual_size = USUAL_SIZE
    data_parallel = True  # the workers share out the features, and each finds the same head
    projection: Tensor

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.backbone, self.head = self.backbone_type(shape), KernelHead()
        axes = torch.randn(*self.backbone.output_shape, _EMBEDDING, generator=random_stream(0))
        self.register_buffer("projection", axes / _EMBEDDING**0.5, persistent=False)
        self._context: TrainContext | None = None

    @classmethod
    def check(cls, name: str, size: int) -> None:
        super().check(name, size)
        weights_file(cls.backbone_type.weights)

    def load_pretrained(self) -> None:
        self.backbone.load_pretrained()

    def logits(self, images: Tensor) -> Tensor:
        return torch.as_tensor(self.head(self.backbone(images)))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        return self._from_features(self.backbone(images))

    def _from_features(self, features: Tensor) -> dict[str, Tensor]:
        embedding = self.head.standardised(features) @ self.projection
        return {"logits": self.of_seen_classes(self.head(features)), "embedding": embedding}

    def share_out(self, crops: Crops, rows: Rows, context: TrainContext) -> None:
        """Once all have met, the others' features are in the cache."""
        if context.world_size > 1:
            # They meet often, since a worker that waits for long is taken to have failed.
            for part in np.array_split(rows, 1 + len(rows) // (context.world_size * _ROWS_AT_ONCE)):
                own = context.share(torch.tensor(part)).numpy()
                self.backbone.features(crops, own, self.precision, context)
                context.wait_for_all()

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        self._context = context
        self.share_out(inputs.crops, inputs.rows, context)
        read = partial(self._features, inputs.crops)
        is_few = len(inputs.rows) <= 2 * _ROWS_AT_ONCE
        features = read(inputs.rows) if is_few else _CachedFeatures(read, inputs.rows)
        self._fit_head(self.head, features, inputs)
        inputs.on_progress(1, 1)

    def _fit_head(self, head: KernelHead, features: Features, inputs: FitInputs) -> None:
        weights = self.class_weights(inputs).to(inputs.crops.device) ** _BALANCE
        head.fit(features, torch.from_numpy(inputs.labels).to(weights.device), weights)

    def cross_validate(self, inputs: FitInputs, folds: Labels) -> Floats:
        """Each row's logits from a head that learnt the other folds. Its own head is untouched."""
        features = self._features(inputs.crops, inputs.rows)
        logits = np.empty((len(folds), self.shape.classes), np.float32)
        for fold in np.unique(folds):
            head, kept = KernelHead(), folds != fold
            others = replace(inputs, rows=inputs.rows[kept], labels=inputs.labels[kept])
            self._fit_head(head, features[torch.from_numpy(kept)], others)
            held_out = features[torch.from_numpy(~kept)]
            logits[~kept] = self.of_seen_classes(head(held_out)).cpu().numpy()
        return logits

    def _features(self, crops: Crops, rows: Rows) -> Tensor:
        """Always in the precision of training, so that the cached ones serve."""
        context = self._context or TrainContext(crops.device)
        return self.backbone.features(crops, rows, self.precision, context)

    def embed_unlabelled(self, crops: Crops, rows: Rows, context: TrainContext) -> Tensor:
        self._context = context
        features = self._features(crops, rows).float()
        standardised = (features - features.mean(0)) / (features.std(0, correction=0) + 1e-2)
        return standardised @ self.projection

    def output_batches(
        self, crops: Crops, rows: Rows, precision: FloatPrecision
    ) -> Iterator[dict[str, Tensor]]:
        for part in np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE):
            yield self._from_features(self._features(crops, part))


def frozen(backbone: type[Pooled]) -> type[Frozen]:
    return type("Frozen", (Frozen,), {"backbone_type": backbone})


class FrozenDinoV2(Frozen):
    backbone_type = PooledDinoV2


class FrozenResNet18(Frozen):
    backbone_type = PooledResNet18


class TunedConfig(TrainConfig):
    augmentation: Annotated[AugmentationConfig, INLINE]


class Tuned(Network):
    """Every layer learns, the early ones more slowly. It wants a GPU."""

    Config = TunedConfig
    backbone_type: type[Pooled]
    usual_size = USUAL_SIZE
    recipe = Recipe(
        epochs=8,
        fewest_steps=150,
        round_steps=100,
        learning_rate=5e-5,
        weight_decay=0.05,
        one_cycle=True,
        label_smoothing=0.1,
        balance=_BALANCE,
    )
    stackable = False
    has_batch_norm = False
    """Without it, the images of a batch can be shared out among free cores."""
    fixed_stages = 0
    """How many of the first do not learn."""
    is_loaded: Tensor

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.body = self.backbone_type(shape)
        (width,) = self.body.output_shape
        self.head = nn.Sequential(
            nn.BatchNorm1d(width, affine=False), nn.Linear(width, shape.classes)
        )
        nn.init.zeros_(self.head.get_parameter("1.weight"))
        self.register_buffer("is_loaded", torch.tensor(False))
        self._context: TrainContext | None = None

    def embed(self, images: Tensor) -> Tensor:
        is_shared_out = self.training and images.device.type == "cpu" and not self.has_batch_norm
        if is_shared_out and self._context:
            return torch.as_tensor(self.head[0](in_shards(self.body, images, self._context)))
        return torch.as_tensor(self.head[0](self.body(images)))

    def classify(self, features: Tensor) -> Tensor:
        return torch.as_tensor(self.head[1](features))

    def logits(self, images: Tensor) -> Tensor:
        return self.classify(self.embed(images))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        features = self.embed(images)
        embedding = features[:, :: 1 + features.shape[1] // _EMBEDDING]
        return {"logits": self.of_seen_classes(self.classify(features)), "embedding": embedding}

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        if not self.is_loaded:
            self.body.load_pretrained()
            self.is_loaded.fill_(True)
        self._context = context
        self.body.requires_grad_(False)
        for weights in self._stages():
            for weight in weights:
                weight.requires_grad_(True)
        super().learn(inputs, context)

    def parameter_groups(self) -> list[dict[str, Any]]:
        stages = enumerate(reversed(self._stages()))
        groups = [{"params": weights, "share": _LAYER_DECAY**depth} for depth, weights in stages]
        return [{"params": list(self.head.parameters()), "share": 5}, *groups]

    def _stages(self) -> list[list[nn.Parameter]]:
        """From the input on, as timm groups them."""
        from timm.models import group_parameters

        network = self.body.network
        found = group_parameters(network, network.group_matcher(coarse=True), return_values=True)
        return [found[stage] for stage in sorted(found)][self.fixed_stages :]


class TunedDinoV2(Tuned):
    backbone_type = PooledDinoV2


class TunedResNet18(Tuned):
    backbone_type = PooledResNet18
    recipe = replace(Tuned.recipe, learning_rate=1e-3)
    has_batch_norm = True


class TunedAtto(Tuned):
    """Small enough to train on a CPU, and to serve over ten times as fast as DINOv2."""

    backbone_type = PooledAtto
    recipe = replace(Tuned.recipe, learning_rate=1e-3)
    fixed_stages = 2

    def images(self, pixels: Tensor) -> Tensor:
        return resized(as_images(pixels), self.body.side)
