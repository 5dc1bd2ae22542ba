"""A recogniser tells good from defective, with one score and a threshold."""

import torch
from torch import Tensor

from defectfarm.data.datasets import Rows
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.backbones import Backbone
from defectfarm.models.classifier import Classifier, Shape
from defectfarm.models.devices import Precision
from defectfarm.models.lesson import Lesson
from defectfarm.models.tensors import as_images
from defectfarm.models.worker import Worker

GOOD, DEFECTIVE = 0, 1


class Recogniser(Classifier):
    """It defines `score` and `learn`. Its lessons hold what `describe` made of the crops."""

    backbone_type: type[Backbone] | None = None
    usual_size = 224
    needs_defects = True
    takes_threshold = False
    """Whether the user's false-alarm rate sets its threshold. The paper's decide by themselves."""
    augments_itself = False
    batch = 64
    """Images that are scored at once."""
    threshold: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.backbone = self.backbone_type() if self.backbone_type else None
        self.register_buffer("threshold", torch.zeros(()))
        self.seen.fill_(True)

    def score(self, features: Tensor) -> Tensor:
        """Higher is more defective. Without a backbone, the features are the images."""
        raise NotImplementedError

    def logits(self, images: Tensor) -> Tensor:
        return self._logits(self.score(self.backbone(images) if self.backbone else images))

    def _logits(self, scores: Tensor) -> Tensor:
        return torch.stack([torch.zeros_like(scores), scores - self.threshold], 1)

    def fit(self, lesson: Lesson, worker: Worker) -> None:
        self.learn(lesson, worker)

    def load_pretrained(self) -> None:
        if self.backbone:
            self.backbone.load_pretrained()

    def describe(self, pixels: Tensor, rows: Rows, precision: Precision, worker: Worker) -> Tensor:
        """Frozen features where there is a backbone, else the crops themselves."""
        if self.backbone:
            return self.backbone.features(pixels, rows, precision, worker)
        return pixels[torch.from_numpy(rows)].to(worker.device)

    def features(self, described: Tensor) -> Tensor:
        return described.float() if self.backbone else as_images(described)

    @torch.no_grad()
    def margins(self, described: Tensor) -> Floats:
        """Above zero is defective."""
        self.eval()
        scores = [
            self.score(self.features(part)) for part in described.split(self.batch) if len(part)
        ]
        return (torch.cat([self.threshold.new_empty(0), *scores]) - self.threshold).cpu().numpy()
