"""Networks that learn a teacher's answers to crops, from augmented copies of those crops."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers.compact import COARSE, CoarseCompact
from defectfarm.models.classifiers.transfer import ATTO, TunedAtto
from defectfarm.models.network import Network
from defectfarm.training.inputs import Shape

_HINTS = 128
_HINT_WEIGHT = 3


class Student(Network):
    """It goes in front of a network that has `embed`, `classify` and a linear layer at its end."""

    stackable = False
    network: ClassVar[tuple[str, type[Network]]]
    usual_steps: ClassVar[int]
    because = ""
    """Why this kind of student was chosen."""
    embed: Any
    classify: Any

    def __init__(self, shape: Shape, config: Any, logits: Floats, embeddings: Floats) -> None:
        """The teacher's outputs follow the rows that it will be fitted on."""
        super().__init__(shape, config)
        centred = torch.from_numpy(embeddings - embeddings.mean(0))
        hints = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -_HINTS:]
        *_, last = (layer for layer in self.modules() if isinstance(layer, nn.Linear))
        self.hint = nn.Linear(last.in_features, hints.shape[1])
        targets = torch.from_numpy(softmax(logits).astype(np.float32))
        self.register_buffer(
            "targets", torch.cat([targets, hints / (hints.std() + 1e-6)], 1), False
        )

    def forward(self, images: Tensor) -> Tensor:
        embedding = self.embed(images)
        logits = self.of_seen_classes(self.classify(embedding))
        return torch.cat([logits, self.hint(embedding).float()], 1)

    def losses(self, outputs: Tensor, targets: Tensor, places: Tensor) -> Tensor:
        """It copies the teacher's probabilities, and the main components of its embedding."""
        wanted, classes = self.get_buffer("targets")[places], self.shape.classes
        answers = cross_entropy(outputs[:, :classes], wanted[:, :classes], reduction="none")
        return answers + _HINT_WEIGHT * (outputs - wanted)[:, classes:].square().mean(1)

    def outcome(self, name: str) -> tuple[str, Classifier, str]:
        """Without the layer for hints."""
        name, kind = self.network
        plain = kind(self.shape, self.config)
        plain.load_state_dict({key: self.state_dict()[key] for key in plain.state_dict()})
        return name, plain, self.because


class CompactStudent(Student, CoarseCompact):
    network = COARSE, CoarseCompact
    usual_steps = 10_000


class AttoStudent(Student, TunedAtto):
    network = ATTO, TunedAtto
    usual_steps = 1500

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [*super().parameter_groups(), {"params": list(self.hint.parameters()), "share": 2}]
