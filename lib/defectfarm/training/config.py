"""The settings of training: those that a user can set, and each network's own recipe."""

import math
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Self

from pydantic import Field

from defectfarm.settings import Settings
from defectfarm.training.devices import FloatPrecision
from defectfarm.training.inputs import FitInputs

WARM_UP = 0.15
_FIRST_ROUNDS = 4

Precision = Annotated[
    FloatPrecision, Field(description="`auto` computes in bfloat16 on hardware that has it.")
]
Turns = Annotated[
    bool,
    Field(
        description="Whether augmentation flips and turns images. Turn off if direction tells "
        "classes apart."
    ),
]
CudaGraphs = Annotated[
    bool,
    Field(description="Replays the step of a CycleGAN or of a `stack` as a CUDA graph."),
]


class ModelConfig(Settings):
    """A model's own settings. Each field is a key that a job can set or search."""

    class_weights: bool = True
    """Whether rare classes count for more in the loss."""


class TrainConfig(ModelConfig):
    epochs: int | None = Field(None, ge=1)
    """Passes over the labelled images, in each round when simulating. Unset, the model decides."""
    batch_size: int | None = Field(None, ge=2)
    """Images a step, over all workers. Unset, 32 or 16 a worker, whichever is more."""
    learning_rate: float | None = Field(None, gt=0)
    """Unset, the model decides."""
    weight_decay: float | None = Field(None, ge=0)
    """Unset, the model decides."""
    precision: Precision = "auto"
    cuda_graphs: CudaGraphs = False


class AugmentationConfig(Settings):
    augment: bool = True
    """Whether training flips, turns, zooms, shifts and relights its images."""
    turns: Turns = True


@dataclass(frozen=True)
class Recipe:
    """How a kind of network is trained. The defaults are those of Koutroulis et al. (2020)."""

    epochs: int = 10
    fewest_steps: int = 1
    round_steps: int | None = None
    """The length of a round of active learning, in place of `epochs`."""
    batch_size: int | None = None
    learning_rate: float = 1e-3
    weight_decay: float = 0
    one_cycle: bool = False
    augment: bool = False
    turns: bool = True
    label_smoothing: float = 0
    balance: float = 1
    """Class weights are inverse frequency to this power."""
    use_pool: bool = False
    """Sohn et al. (2020): a confident answer to an unlabelled crop teaches its augmented copy."""
    precision: FloatPrecision = "auto"
    cuda_graphs: bool = False

    def overridden_by(self, config: TrainConfig) -> Self:
        """Each setting that has a value replaces the field of its name."""
        names = {field.name for field in fields(self)}
        given = {k: v for k, v in config.flat().items() if k in names and v is not None}
        exact: dict[str, Any] = {"fewest_steps": 1, "round_steps": None} if config.epochs else {}
        return replace(self, **given | exact)

    def uses_pool(self, inputs: FitInputs) -> bool:
        """A pool that is smaller than the labelled set would be seen too often for its worth."""
        return self.use_pool and self.augment and len(inputs.unlabelled) >= len(inputs.rows)

    def steps(self, inputs: FitInputs, batch_size: int) -> int:
        an_epoch = math.ceil(len(inputs.rows) / batch_size)
        if inputs.round is not None and self.round_steps:
            starts_on_pool = not inputs.round and self.uses_pool(inputs)
            # Large labelled sets still get a few passes.
            return max(self.round_steps * (_FIRST_ROUNDS if starts_on_pool else 1), 6 * an_epoch)
        return max(self.fewest_steps, self.epochs * an_epoch)

    def rate(self, progress: float) -> float:
        cycle = min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        return self.learning_rate * (cycle if self.one_cycle else 1)
