"""The compact network as a pupil: it copies a teacher's probabilities and its view of each crop."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.classifier import Classifier, Shape
from defectfarm.models.compact import COARSE, CoarseCompact

_HINTS = 128
_HINT_WEIGHT = 3


class Pupil(CoarseCompact):
    stackable = False

    def __init__(self, shape: Shape, logits: Floats, embeddings: Floats) -> None:
        """The teacher's outputs follow the rows of the lesson."""
        super().__init__(shape)
        centred = torch.from_numpy(embeddings - embeddings.mean(0))
        hints = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -_HINTS:]
        self.hint = nn.Linear(self.head.in_features, hints.shape[1])
        targets = torch.from_numpy(softmax(logits).astype(np.float32))
        self.register_buffer(
            "targets", torch.cat([targets, hints / (hints.std() + 1e-6)], 1), False
        )

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.outputs(images)
        return torch.cat([outputs["logits"], self.hint(outputs["embedding"]).float()], 1)

    def losses(self, outputs: Tensor, labels: Tensor, places: Tensor, seen: Tensor) -> Tensor:
        found, wanted, classes = (
            outputs[0],
            self.get_buffer("targets")[places[0]],
            self.shape.classes,
        )
        answers = cross_entropy(found[:, :classes], wanted[:, :classes], reduction="none")
        return (answers + _HINT_WEIGHT * (found - wanted)[:, classes:].square().mean(1))[None]

    def outcome(self, name: str) -> tuple[str, Classifier, str]:
        """Without the layer for hints."""
        plain = CoarseCompact(self.shape)
        plain.load_state_dict({key: self.state_dict()[key] for key in plain.state_dict()})
        return COARSE, plain, ""
