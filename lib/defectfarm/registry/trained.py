"""A trained model with its card, as a run's unit or a bundle stores it."""

from dataclasses import dataclass
from typing import Self

import safetensors.torch
from torch import Tensor

from defectfarm.models.catalogue import build
from defectfarm.models.classifier import BACKBONE, Classifier, Shape
from defectfarm.registry.bundles import ModelCard
from defectfarm.workspace.storage import Location

WEIGHTS = "model.safetensors"
CARD = "model.json"


@dataclass(frozen=True)
class TrainedModel:
    classifier: Classifier
    card: ModelCard

    def weights(self) -> bytes:
        return to_safetensors(self.classifier.state_dict())

    def save(self, folder: Location) -> None:
        """Without a pretrained backbone, which only a bundle carries."""
        state = self.classifier.state_dict()
        learnt = {name: t for name, t in state.items() if not name.startswith(BACKBONE)}
        (folder / WEIGHTS).write_bytes(to_safetensors(learnt))
        self.card.save(folder / CARD)

    @classmethod
    def load(cls, folder: Location, card: ModelCard | None = None) -> Self:
        card = card or ModelCard.load(folder / CARD)
        classifier = build(card.model, Shape.of(card.preprocessing, card.classes))
        classifier.load_weights(safetensors.torch.load((folder / WEIGHTS).read_bytes()))
        return cls(classifier.eval(), card)


def to_safetensors(state: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: t.cpu().contiguous() for name, t in state.items()})
