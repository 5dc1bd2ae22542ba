"""The two unsupervised recognisers of Alam and Kehtarnavaz: k-means with two clusters."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from defectfarm.evaluation.metrics import Floats
from defectfarm.models.backbones import Vgg16
from defectfarm.models.classifier import Shape
from defectfarm.models.devices import channels_last, mixed_precision
from defectfarm.models.lesson import Lesson
from defectfarm.models.randomness import seeded
from defectfarm.models.recognisers.base import DEFECTIVE, Recogniser
from defectfarm.models.recognisers.early_stopping import fit_until_stale
from defectfarm.models.tensors import resized
from defectfarm.models.worker import Worker

_MOST_EPOCHS = 1500
_WIDTHS = (8, 16, 32)


class Clusters(Recogniser):
    """Labels only name the clusters: the one with the larger share of defects is defective."""

    middle: Tensor
    direction: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("middle", torch.empty(0))
        self.register_buffer("direction", torch.empty(0))

    def code(self, features: Tensor) -> Tensor:
        return features

    @torch.no_grad()
    def codes(self, described: Tensor) -> Floats:
        parts = [self.code(self.features(part)).cpu() for part in described.split(64)]
        return torch.cat(parts).numpy()

    def score(self, features: Tensor) -> Tensor:
        """-1 at the good cluster's centre and 1 at the other."""
        return (self.code(features) - self.middle) @ self.direction

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        from sklearn.cluster import KMeans  # slow to import, and only fitting needs it

        weights = lesson.class_weights(2).numpy()[lesson.labels]
        codes = self.codes(lesson.pixels)[lesson.rows]
        means = KMeans(2, n_init=4, random_state=lesson.seed).fit(codes, sample_weight=weights)
        defects = np.bincount(means.labels_, lesson.labels == DEFECTIVE, 2)
        shares = defects / np.bincount(means.labels_, minlength=2).clip(1)
        centres = means.cluster_centers_[np.argsort(shares, kind="stable")]
        good, defective = self.threshold.new_tensor(centres)
        self.middle, gap = (good + defective) / 2, defective - good
        self.direction = 2 * gap / gap.square().sum().clamp(1e-12)

    def principal_components(self, described: Tensor) -> pd.DataFrame:
        """Two for each image, and whether it is in the defective cluster."""
        from sklearn.decomposition import PCA

        points = PCA(2, svd_solver="randomized", random_state=0).fit_transform(
            self.codes(described)
        )
        return pd.DataFrame(points, columns=["x", "y"]).assign(flagged=self.margins(described) > 0)


class VggClusters(Clusters):
    backbone_type = Vgg16


class AutoencoderClusters(Clusters):
    usual_size = 128
    smallest_size = 8

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.encoder = nn.Sequential()
        for inputs, width in pairwise((shape.channels, *_WIDTHS)):
            self.encoder.extend(
                [nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
            )

    def code(self, features: Tensor) -> Tensor:
        return torch.flatten(self.encoder(features - 0.5), 1)

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        with seeded(lesson.seed):
            decoder = nn.Sequential()
            for inputs, width in pairwise((_WIDTHS[-1], *reversed(_WIDTHS))):
                layer = nn.Conv2d(inputs, width, 3, padding=1)
                decoder.extend([layer, nn.ReLU(), nn.Upsample(scale_factor=2)])
            decoder.append(nn.Conv2d(_WIDTHS[0], self.shape.channels, 3, padding=1))
        autoencoder = channels_last(nn.Sequential(self.encoder, decoder), worker.device)

        def losses(rows: Tensor, labels: Tensor) -> Tensor:
            images = self.features(lesson.pixels[rows])
            with mixed_precision(worker.device, lesson.training.precision):
                rebuilt = autoencoder(images - 0.5)
            rebuilt = resized(rebuilt.float().sigmoid(), self.shape.size)
            return (rebuilt - images).square().mean((1, 2, 3))

        stages = worker.restore() or {}
        fit_until_stale(autoencoder, losses, _MOST_EPOCHS, lesson, worker, stages, "autoencoder")
        super().learn(lesson, worker)
