"""Lets a classifier do the work of an anomaly detector, with labels or without."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from defectfarm.data.store.datasets import Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.anomaly.base import DEFECTIVE, GOOD, AnomalyDetector
from defectfarm.models.anomaly.clusters import Clusters
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers.compact import Compact
from defectfarm.models.classifiers.transfer import Frozen, FrozenConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.inputs import FitInputs, Shape


def as_detector(kind: type[Classifier]) -> type[AnomalyDetector]:
    """It learns good against defective, and the gap between their logits is its score."""

    class ClassifierDetector(AnomalyDetector):
        Config, usual_size, takes_threshold = kind.Config, kind.usual_size, True

        def __init__(self, shape: Shape, config: Any) -> None:
            super().__init__(shape, config)
            self.network = kind(shape, config)
            if isinstance(self.network, Compact):
                # The same number of steps for every augmentation, however many images it adds.
                self.network.recipe = replace(self.network.recipe, epochs=0)

        @classmethod
        def check(cls, name: str, size: int) -> None:
            kind.check(name, size)

        def load_pretrained(self) -> None:
            self.network.load_pretrained()

        def images(self, pixels: Tensor) -> Tensor:
            return self.network.images(pixels)

        def score(self, features: Tensor) -> Tensor:
            logits = self.network.logits(features)
            return logits[:, DEFECTIVE] - logits[:, GOOD]

        def margins(self, crops: Crops, rows: Rows, context: TrainContext) -> Floats:
            if not isinstance(self.network, Frozen):
                return super().margins(crops, rows, context)
            logits = self.network.predict(crops, rows)  # from its cached features
            return logits[:, DEFECTIVE] - logits[:, GOOD] - float(self.threshold)

        def learn(self, inputs: FitInputs, context: TrainContext) -> None:
            self.network.fit_with_checkpoints(inputs, context)

    return ClassifierDetector


def as_clusters(kind: type[Classifier]) -> type[Clusters]:
    """k-means on what it makes of a crop before any training."""
    if issubclass(kind, Frozen):
        backbone = kind.backbone_type

        class BackboneClusters(Clusters):
            Config, usual_size, backbone_type = FrozenConfig, kind.usual_size, backbone

        return BackboneClusters

    class EmbeddingClusters(Clusters):
        Config, usual_size = kind.Config, kind.usual_size

        def __init__(self, shape: Shape, config: Any) -> None:
            super().__init__(shape, config)
            self.network = kind(shape, config)

        @classmethod
        def check(cls, name: str, size: int) -> None:
            kind.check(name, size)

        def load_pretrained(self) -> None:
            self.network.load_pretrained()

        def code(self, features: Tensor) -> Tensor:
            outputs = self.network.eval().outputs(features)
            if "embedding" not in outputs:
                raise UserError(f"{kind.__name__} has no `embedding` among its outputs to cluster.")
            return outputs["embedding"]

        def images(self, pixels: Tensor) -> Tensor:
            return self.network.images(pixels)

    return EmbeddingClusters
