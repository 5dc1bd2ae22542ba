"""A trained model with its card, as a run's unit or a bundle stores it."""

from dataclasses import dataclass
from typing import Any, Self

import safetensors.torch
from torch import Tensor

from defectfarm.models.classifier import Classifier
from defectfarm.models.registry import build
from defectfarm.registry.bundles import ModelCard
from defectfarm.training.inputs import Shape
from defectfarm.workspace.runs import Run, UnitRecord
from defectfarm.workspace.storage import Location

WEIGHTS = "model.safetensors"
CARD = "model.json"
FOR_PROMOTION = "for_promotion"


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

    def choice(self) -> dict[str, Any]:
        """What was left to the job to choose, and why it chose so."""
        card, found = self.card, dict[str, Any]()
        if card.chosen_because:
            found |= {"chose": card.model, "because": card.chosen_because}
        if card.cropped_because:
            found |= {
                "crop": card.preprocessing.crop or "frame",
                "crop_because": card.cropped_because,
            }
        return found

    def weights(self) -> bytes:
        return to_safetensors(self.classifier.state_dict())

    def save(self, folder: Location) -> None:
        (folder / WEIGHTS).write_bytes(to_safetensors(self.classifier.learnt_weights()))
        self.card.save(folder / CARD)

    @staticmethod
    def card_in(folder: Location) -> ModelCard:
        return ModelCard.load(folder / CARD)

    @classmethod
    def load(cls, folder: Location, card: ModelCard | None = None) -> Self:
        card = card or cls.card_in(folder)
        classifier = build(card.model, Shape.of(card.preprocessing, card.classes), card.settings)
        classifier.load_weights(safetensors.torch.load((folder / WEIGHTS).read_bytes()))
        return cls(classifier.eval(), card)


def to_safetensors(state: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: t.cpu().contiguous() for name, t in state.items()})


def units_with_models(run: Run) -> dict[str, UnitRecord]:
    return {u.name: u for u in run.finished_units() if (run.unit_folder(u.name) / CARD).exists()}


def best_unit(units: dict[str, UnitRecord]) -> str | None:
    """The one trained for promotion, or the best on validation data. None if nothing tells."""
    for name, unit in units.items():
        if unit.details.get(FOR_PROMOTION):
            return name
    scored = {name: s for name, unit in units.items() if (s := unit.validation_score) is not None}
    if not scored:
        return next(iter(units)) if len(units) == 1 else None
    return max(scored, key=scored.__getitem__)
