"""The two unsupervised anomaly detectors of Alam and Kehtarnavaz: k-means with two clusters."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.anomaly.base import DEFECTIVE, AnomalyDetector
from defectfarm.models.backbones import Vgg16
from defectfarm.models.classifiers.transfer import FrozenConfig
from defectfarm.training.config import TrainConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.devices import channels_last, mixed_precision, seeded
from defectfarm.training.early_stopping import fit_until_stale
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.training.tensors import resized

_MOST_EPOCHS = 1500
_WIDTHS = (8, 16, 32)


class Clusters(AnomalyDetector):
    """Labels only name the clusters: the one with the larger share of defects is defective."""

    middle: Tensor
    direction: Tensor

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.register_buffer("middle", torch.empty(0))
        self.register_buffer("direction", torch.empty(0))

    def code(self, features: Tensor) -> Tensor:
        return features

    @torch.no_grad()
    def codes(self, crops: Crops, rows: Rows, context: TrainContext) -> Floats:
        parts = [self.code(part).cpu() for part in self.feature_batches(crops, rows, context)]
        return torch.cat(parts).numpy()

    def score(self, features: Tensor) -> Tensor:
        """-1 at the good cluster's centre and 1 at the other."""
        return (self.code(features) - self.middle) @ self.direction

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        from sklearn.cluster import KMeans  # slow to import, and only fitting needs it

        weights = self.class_weights(inputs).numpy()[inputs.labels]
        codes = self.codes(inputs.crops, inputs.rows, context)
        means = KMeans(2, n_init=4, random_state=inputs.seed).fit(codes, sample_weight=weights)
        defects = np.bincount(means.labels_, inputs.labels == DEFECTIVE, 2)
        shares = defects / np.bincount(means.labels_, minlength=2).clip(1)
        centres = means.cluster_centers_[np.argsort(shares, kind="stable")]
        good, defective = self.threshold.new_tensor(centres)
        self.middle, gap = (good + defective) / 2, defective - good
        self.direction = 2 * gap / gap.square().sum().clamp(1e-12)

    def principal_components(self, crops: Crops, rows: Rows, context: TrainContext) -> pd.DataFrame:
        """Two for each image, and whether it is in the defective cluster."""
        from sklearn.decomposition import PCA

        analysis = PCA(2, svd_solver="randomized", random_state=0)
        points = analysis.fit_transform(self.codes(crops, rows, context))
        flagged = self.margins(crops, rows, context) > 0
        return pd.DataFrame(points, columns=["x", "y"]).assign(flagged=flagged)


class VggClusters(Clusters):
    Config = FrozenConfig
    backbone_type = Vgg16


class AutoencoderClusters(Clusters):
    Config = TrainConfig
    usual_size = 128
    smallest_size = 8

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.encoder = nn.Sequential()
        for inputs, width in pairwise((shape.channels, *_WIDTHS)):
            self.encoder.extend(
                [nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
            )

    def code(self, features: Tensor) -> Tensor:
        return torch.flatten(self.encoder(features - 0.5), 1)

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        with seeded(inputs.seed):
            decoder = nn.Sequential()
            for before, width in pairwise((_WIDTHS[-1], *reversed(_WIDTHS))):
                layer = nn.Conv2d(before, width, 3, padding=1)
                decoder.extend([layer, nn.ReLU(), nn.Upsample(scale_factor=2)])
            decoder.append(nn.Conv2d(_WIDTHS[0], self.shape.channels, 3, padding=1))
        autoencoder = channels_last(nn.Sequential(self.encoder, decoder), context.device)

        def losses(rows: Tensor, labels: Tensor) -> Tensor:
            images = self.images(inputs.crops[rows])
            with mixed_precision(context.device, self.precision):
                rebuilt = autoencoder(images - 0.5)
            rebuilt = resized(rebuilt.float().sigmoid(), self.shape.size)
            return (rebuilt - images).square().mean((1, 2, 3))

        stages = context.restore() or {}
        fit_until_stale(
            autoencoder, losses, _MOST_EPOCHS, self.config, inputs, context, stages, "autoencoder"
        )
        super().learn(inputs, context)
