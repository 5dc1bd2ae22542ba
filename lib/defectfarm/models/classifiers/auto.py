"""The default learner: the compact network or frozen DINOv2, whichever the labels favour."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from defectfarm.data.store.datasets import Rows
from defectfarm.models.classifier import Classifier
from defectfarm.models.classifiers.compact import COARSE, CoarseCompact, CompactConfig
from defectfarm.models.classifiers.model_selection import (
    FEWEST_LABELS,
    Rival,
    TrialOutcome,
    compare,
)
from defectfarm.models.classifiers.transfer import USUAL_SIZE, FrozenDinoV2
from defectfarm.models.pretrained import DINOV2, why_missing
from defectfarm.training.context import StateDict, TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.devices import FloatPrecision, channels_last, seeded
from defectfarm.training.inputs import FitInputs, Shape

_COMPACT, _FROZEN = COARSE, "dinov2"
_SCHEDULE = ("batch_size", "learning_rate", "weight_decay")
_LABELS_FOR_A_BRIEF_TRIAL = 300
_CLEAR = 2
"""A lead of this many standard errors stands until there are four times the labels."""


class Auto(Classifier):
    """It compares the two on held-out parts of the labels, and again as the labels double."""

    Config = CompactConfig
    usual_size = USUAL_SIZE
    smallest_size = CoarseCompact.smallest_size
    data_parallel = True

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        self.chosen: Classifier = CoarseCompact(shape, config)
        self._name, self._reason, self._next_trial_at = _COMPACT, "", 0
        self._resting: dict[str, Classifier] = {}

    def outcome(self, name: str) -> tuple[str, Classifier, str]:
        return self._name, self.chosen, self._reason

    def images(self, pixels: Tensor) -> Tensor:
        return self.chosen.images(pixels)

    def logits(self, images: Tensor) -> Tensor:
        return self.chosen.logits(images)

    def output_batches(
        self, crops: Crops, rows: Rows, precision: FloatPrecision
    ) -> Iterator[dict[str, Tensor]]:
        return self.chosen.eval().output_batches(crops, rows, precision)

    def embed_unlabelled(self, crops: Crops, rows: Rows, context: TrainContext) -> Tensor | None:
        if why_missing(DINOV2):
            return None
        return self._learner(_FROZEN).embed_unlabelled(crops, rows, context)

    def share_out(self, crops: Crops, rows: Rows, context: TrainContext) -> None:
        self.chosen.share_out(crops, rows, context)

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        if len(inputs.rows) >= self._next_trial_at and not self._is_past_trials(inputs):
            self._choose(inputs, context)
        self.chosen.fit(inputs, context)

    def _is_past_trials(self, inputs: FitInputs) -> bool:
        has_won = self._name == _COMPACT and self._next_trial_at > 0
        return has_won and self._underrates_compact(inputs)

    def _underrates_compact(self, inputs: FitInputs) -> bool:
        """A trial leaves out the pool, from which a network with a reference learns the most."""
        uses_pool = CoarseCompact.recipe.overridden_by(self.config).uses_pool(inputs)
        return uses_pool and self.shape.reference is not None

    def _choose(self, inputs: FitInputs, context: TrainContext) -> None:
        is_first, self._next_trial_at = not self._next_trial_at, 2 * len(inputs.rows)
        if cause := _why_a_rank_has_no_weights(context):
            self._reason = f"DINOv2 could not be tried. {cause}"
            return
        if len(inputs.rows) < FEWEST_LABELS or len(set(inputs.labels)) < 2:
            self._reason, self._next_trial_at = "There were too few labels to compare.", 0
            return
        found = torch.tensor(self._trial(inputs, context), device=context.device)
        # Every worker takes the first one's finding.
        compact, frozen, errors, _ = context.gather(found)[0].tolist()
        if is_first or abs(errors) > 1:
            needed = _CLEAR if self._underrates_compact(inputs) else 0
            self._switch_to(_FROZEN if errors > needed else _COMPACT)
        self._next_trial_at *= 2 if abs(errors) > _CLEAR else 1
        self._reason = (
            f"In a trial with {len(inputs.rows):,} labels in hand, the compact network scored "
            f"{compact:.0%} and DINOv2 {frozen:.0%}."
        )

    def _trial(self, inputs: FitInputs, context: TrainContext) -> TrialOutcome:
        def rivals(epochs: int) -> tuple[Rival, Rival]:
            # The user's settings are for the whole training, and a trial is a short one.
            kept = {key: value for key, value in self.config.flat().items() if key not in _SCHEDULE}
            with seeded(inputs.seed):
                compact = CoarseCompact(
                    self.shape, CompactConfig.picked_from(kept | {"epochs": epochs})
                )
            channels_last(compact, context.device)
            return (compact, inputs.crops), (self._learner(_FROZEN), inputs.crops)

        # Queries take a network long to learn. On other labels, a brief trial often settles it.
        is_random = inputs.round is None and len(inputs.unlabelled) < len(inputs.rows)
        if is_random and len(inputs.rows) >= _LABELS_FOR_A_BRIEF_TRIAL:
            brief = compare(lambda epochs: rivals(epochs // 4), inputs, context)
            # The network only gains from more time, so DINOv2 needs a far clearer lead.
            is_settled = torch.tensor([not -1 <= brief.errors <= 2 * _CLEAR], device=context.device)
            if context.gather(is_settled.float())[0]:
                return brief
        return compare(rivals, inputs, context)

    def _learner(self, name: str) -> Classifier:
        if name == self._name:
            return self.chosen
        if name not in self._resting:
            kind = FrozenDinoV2 if name == _FROZEN else CoarseCompact
            config = kind.Config.picked_from(self.config.flat())
            with seeded(0):
                self._resting[name] = channels_last(kind(self.shape, config), self.seen.device)
        return self._resting[name]

    def _switch_to(self, name: str) -> None:
        """A network that was set aside starts afresh, so that checkpoints need hold only one."""
        if name != self._name:
            self.chosen, self._name, self._resting = self._learner(name), name, {}

    def training_state(self) -> StateDict:
        choice = {"name": self._name, "reason": self._reason, "next_trial_at": self._next_trial_at}
        return {"chosen": self.chosen.training_state(), **choice}

    def load_training_state(self, state: StateDict) -> None:
        self._switch_to(state["name"])
        self._reason, self._next_trial_at = state["reason"], state["next_trial_at"]
        self.chosen.load_training_state(state["chosen"])


def _why_a_rank_has_no_weights(context: TrainContext) -> str:
    """All ranks must take the same branch, or some would wait for the others for ever."""
    cause = why_missing(DINOV2)
    lacks = torch.cat(context.gather(torch.tensor([float(bool(cause))], device=context.device)))
    if cause or not lacks.any():
        return cause
    return f"The worker of rank {int(lacks.argmax())} cannot find the weights {DINOV2}."
