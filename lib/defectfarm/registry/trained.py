"""A trained model with its card, as a run's unit or a bundle stores it."""

from dataclasses import dataclass
from typing import Self

import safetensors.torch
from torch import Tensor

from defectfarm.models.classifier import Classifier
from defectfarm.models.registry import build
from defectfarm.registry.bundles import ModelCard
from defectfarm.training.inputs import Shape
from defectfarm.workspace.storage import Location

WEIGHTS = "model.safetensors"
CARD = "model.json"


@dataclass(frozen=True)
class TrainedModel:
    classifier: Classifier
    card: ModelCard

    @classmethod
    def of(cls, classifier: Classifier, card: ModelCard) -> Self:
        """A learner that chose between others is stored as the one that it chose."""
        name, chosen, reason = classifier.outcome(card.model)
        facts = {"model": name, "settings": chosen.config.flat(), "chosen_because": reason}
        return cls(chosen, card.model_copy(update=facts))

    def choice(self) -> dict[str, str]:
        return (
            {"chose": self.card.model, "because": self.card.chosen_because}
            if self.card.chosen_because
            else {}
        )

    def weights(self) -> bytes:
        return to_safetensors(self.classifier.state_dict())

    def save(self, folder: Location) -> None:
        (folder / WEIGHTS).write_bytes(to_safetensors(self.classifier.learnt_weights()))
        self.card.save(folder / CARD)

    @classmethod
    def load(cls, folder: Location, card: ModelCard | None = None) -> Self:
        card = card or ModelCard.load(folder / CARD)
        classifier = build(card.model, Shape.of(card.preprocessing, card.classes), card.settings)
        classifier.load_weights(safetensors.torch.load((folder / WEIGHTS).read_bytes()))
        return cls(classifier.eval(), card)


def to_safetensors(state: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: t.cpu().contiguous() for name, t in state.items()})
