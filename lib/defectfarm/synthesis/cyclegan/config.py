"""The CycleGAN's settings and its two presets."""

from typing import Any, Literal

from pydantic import Field, model_validator

from defectfarm.models.pretrained import VGG16, weights_file
from defectfarm.settings import Settings
from defectfarm.training.config import CudaGraphs, Precision, Turns

_FULL = {
    "size": 128,
    "width": 64,
    "blocks": 6,
    "batch_size": 1,
    "pairs": 50_000,
    "learning_rate": 2e-4,
    "alpha": 10,
    "edits": False,
    "likest": None,
}


class CycleGanConfig(Settings):
    preset: Literal["compact", "full"] = "compact"
    """`compact` has the defaults shown here and suits CPUs. `full` is the paper's, for GPUs."""
    size: int = Field(64, ge=32, le=1024, multiple_of=4)
    """The side of a crop as the networks see it."""
    width: int = Field(16, ge=1, le=256)
    """Channels of each network's first layer."""
    blocks: int = Field(3, ge=0, le=32)
    """Residual blocks in a generator."""
    batch_size: int = Field(4, ge=1)
    """Pairs a step on each worker."""
    pairs: int = Field(4000, ge=1)
    """The length of training, in pairs of one good and one defective image."""
    learning_rate: float = Field(1e-3, gt=0)
    """Flat for the first half, then falling to zero."""
    alpha: float = Field(3, ge=0)
    """Weight of L1 in the cycle loss."""
    beta: float = Field(1, ge=0)
    """Weight of LPIPS, which needs VGG16's weights. With `gamma`, 0 gives plain CycleGAN."""
    gamma: float = Field(1, ge=0)
    """Weight of 1 − SSIM."""
    edits: bool = True
    """Generators add a change to their input, and do not paint it anew."""
    region: float = Field(0.5, gt=0, le=1)
    """With `edits` and known positions, the share of the crop's side that may change."""
    likest: int | None = Field(300, ge=1)
    """Starts only from this many good images, those most like the defects. Unset, from all."""
    augment: bool = True
    """Differentiable augmentation of all that the discriminators see."""
    averaging: float = Field(0.1, ge=0, le=1)
    """Images come from weights averaged over about this share of training. 0 uses the last."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, values: Any) -> Any:
        is_full = isinstance(values, dict) and values.get("preset") == "full"
        return _FULL | values if is_full else values

    def check_weights(self) -> None:
        if self.beta:
            weights_file(VGG16)

    def plain(self) -> "CycleGanConfig":
        return self.model_copy(update={"beta": 0, "gamma": 0})


class StepConfig(Settings):
    """How the CycleGAN's steps are computed. A job's detectors get the same values."""

    turns: Turns = True
    precision: Precision = "auto"
    cuda_graphs: CudaGraphs = False
