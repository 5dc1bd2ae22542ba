"""An anomaly detector tells good from defective, with one score and a threshold."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.backbones import Backbone
from defectfarm.models.classifier import Classifier
from defectfarm.models.pretrained import weights_file
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.inputs import FitInputs, Shape

GOOD, DEFECTIVE = 0, 1


_ROWS_AT_ONCE = 1024


class AnomalyDetector(Classifier):
    """It defines `score` and `learn`. Its labels are `GOOD` and `DEFECTIVE`."""

    backbone_type: type[Backbone] | None = None
    usual_size = 224
    needs_defects = True
    takes_threshold = False
    """Whether the user's false-alarm rate sets its threshold. The paper's decide by themselves."""
    batch = 64
    """Images that are scored at once."""
    threshold: Tensor

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.backbone = self.new_backbone()
        self.register_buffer("threshold", torch.zeros(()))
        self.seen.fill_(True)

    @classmethod
    def for_frames(
        cls, width: int, height: int, settings: Mapping[str, Any]
    ) -> tuple[int, dict[str, Any]]:
        """The size of crop that it wants of such frames, and the settings that follow from them."""
        return cls.usual_size, {}

    def new_backbone(self) -> Backbone | None:
        return self.backbone_type(self.shape) if self.backbone_type else None

    @classmethod
    def check(cls, name: str, size: int) -> None:
        super().check(name, size)
        if cls.backbone_type:
            weights_file(cls.backbone_type.weights)

    def score(self, features: Tensor) -> Tensor:
        """Higher is more defective. Without a backbone, the features are the images."""
        raise NotImplementedError

    def logits(self, images: Tensor) -> Tensor:
        return self._logits(self.score(self.backbone(images) if self.backbone else images))

    def _logits(self, scores: Tensor) -> Tensor:
        return torch.stack([torch.zeros_like(scores), scores - self.threshold], 1)

    def fit(self, inputs: FitInputs, context: TrainContext) -> None:
        self.learn(inputs, context)

    def load_pretrained(self) -> None:
        if self.backbone:
            self.backbone.load_pretrained()

    def feature_batches(self, crops: Crops, rows: Rows, context: TrainContext) -> Iterator[Tensor]:
        """What `score` takes, for each batch of `rows`."""
        if self.backbone is None:
            if len(rows):
                yield from map(self.images, crops.batches(torch.from_numpy(rows).split(self.batch)))
            return
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            features = self.backbone.features(crops, part, self.precision, context)
            yield from (batch.float() for batch in features.split(self.batch))

    @torch.no_grad()
    def margins(self, crops: Crops, rows: Rows, context: TrainContext) -> Floats:
        """Above zero is defective."""
        scores = map(self.eval().score, self.feature_batches(crops, rows, context))
        return (torch.cat([self.threshold.new_empty(0), *scores]) - self.threshold).cpu().numpy()
