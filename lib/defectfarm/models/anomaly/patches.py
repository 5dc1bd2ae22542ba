"""The default detector. It compares each DINOv2 patch with banks of patches that it has seen.

Three signals add up, each in standard deviations of held-out good images:
novelty, the distance to the nearest good patch; resemblance, how much nearer a patch is to a
known defect's; and drift, how far the whole image has moved towards the known defects.
With no defect to learn from, only novelty counts.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from defectfarm.data.store.datasets import Rows
from defectfarm.models.anomaly.base import DEFECTIVE, GOOD, AnomalyDetector
from defectfarm.models.backbones import DinoV2
from defectfarm.models.classifiers.transfer import FrozenConfig
from defectfarm.training.context import TrainContext
from defectfarm.training.devices import FloatPrecision, mixed_precision, random_stream
from defectfarm.training.inputs import FitInputs, Shape

_BANK = 16_384
_BANK_ROUNDS = 16
_CANDIDATES = 2**18
_WORST_PATCHES = 5
_PATCHES_A_DEFECT = 4
_MOST_DEFECTS = 1000
_MOST_HELD_OUT = 100
_SHRINKAGE = 0.1
_SIGNAL_WEIGHTS = (1, 1, 0.5)
_NEARLY_SQUARE, _LONGEST = 1.1, 8


class PatchConfig(FrozenConfig):
    aspect: float | None = Field(None, ge=1 / 16, le=16)
    """A frame's width over its height. A long one is cut into tiles. Unset, the frames' median."""


def _tiled_aspect(width: int, height: int) -> float:
    """A little stretching does no harm, and past a limit the tiles take too much memory."""
    aspect = min(max(width / height, 1 / _LONGEST), _LONGEST)
    return 1 if max(aspect, 1 / aspect) < _NEARLY_SQUARE else aspect


class PatchDetector(AnomalyDetector):
    Config: ClassVar[type[PatchConfig]] = PatchConfig
    backbone_type = DinoV2
    backbone: DinoV2
    needs_defects = False
    takes_threshold = True
    batch = 1
    good_bank: Tensor
    defect_bank: Tensor
    direction: Tensor
    usual: Tensor
    """Each signal's mean on good images."""
    weights: Tensor

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__(shape, config)
        for name in ("good_bank", "defect_bank", "direction", "usual", "weights"):
            self.register_buffer(name, torch.empty(0))

    @classmethod
    def for_frames(
        cls, width: int, height: int, settings: Mapping[str, Any]
    ) -> tuple[int, dict[str, Any]]:
        aspect = cls.Config.picked_from(settings).aspect or _tiled_aspect(width, height)
        # The square crop must be large enough to keep the long side's detail.
        size = min(round(cls.usual_size * max(aspect, 1 / aspect)), max(width, height))
        return size, {"aspect": aspect}

    def new_backbone(self) -> DinoV2:
        return DinoV2(self.shape, self.config.aspect or 1)

    def score(self, features: Tensor) -> Tensor:
        return self._score(self._signals(features))

    def heat(self, features: Tensor) -> Tensor:
        """A grid over each crop, on the scale of the margin."""
        return self._heat(self._signals(features))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        signals = self._signals(self.backbone(images))
        return {"logits": self._logits(self._score(signals)), "heatmap": self._heat(signals)}

    def _signals(self, tokens: Tensor) -> Tensor:
        """Images × patches × signals."""
        patches = normalize(tokens, dim=2)
        novelty, to_defect = (
            _distance(patches, bank) for bank in (self.good_bank, self.defect_bank)
        )
        drift = (tokens.mean(1) @ self.direction)[:, None].expand_as(novelty)
        return torch.stack([novelty, novelty / (novelty + to_defect + 1e-6), drift], 2)

    def _score(self, signals: Tensor) -> Tensor:
        return (_of_worst_patches(signals) - self.usual) @ self.weights

    def _heat(self, signals: Tensor) -> Tensor:
        margins = (signals - self.usual) @ self.weights - self.threshold
        return margins.reshape(-1, *self.backbone.grid)

    @torch.no_grad()
    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        every, precision = np.arange(len(inputs.crops)), self.precision
        tokens = self.backbone.features(inputs.crops, every, precision, context)
        stream = random_stream(inputs.seed)
        good, defective = (np.unique(inputs.rows[inputs.labels == k]) for k in (GOOD, DEFECTIVE))
        good, defective = (
            np.random.default_rng(inputs.seed).permutation(good),
            defective[:_MOST_DEFECTS],
        )
        held_out, known = np.split(good, [min(_MOST_HELD_OUT, 1 + len(good) // 5)])

        self.good_bank = _coreset(tokens, known, stream, precision, inputs)
        self.defect_bank, self.direction = self.good_bank[:1].clone(), self.good_bank[0] * 0
        if len(defective):
            self.defect_bank = torch.cat(
                [self._strangest(tokens[row], precision) for row in defective]
            )
            means = torch.cat([part.float().mean(1) for part in tokens.split(64)])
            self.direction = _discriminant(means[known.tolist()], means[defective.tolist()])

        signals = torch.cat(
            [_of_worst_patches(self._signals(tokens[[row]].float())) for row in held_out]
        )
        self.usual = signals.mean(0)
        trust = len(defective) / (len(defective) + 2)  # one or two defects are a poor sample
        weights = signals.new_tensor(_SIGNAL_WEIGHTS) * signals.new_tensor([1, trust, trust])
        self.weights = weights / weights.sum() / signals.std(0, correction=0).clamp(1e-4)

    def _strangest(self, tokens: Tensor, precision: FloatPrecision) -> Tensor:
        """Nobody says where the defect is, so it is taken to be where the image is least good."""
        patches = normalize(tokens.float(), dim=1)
        with mixed_precision(tokens.device, precision):
            return patches[_distance(patches, self.good_bank).topk(_PATCHES_A_DEFECT).indices]


def _distance(patches: Tensor, bank: Tensor) -> Tensor:
    """Cosine distance to the nearest in the bank."""
    return (1 - (patches @ bank.T).amax(-1).float()).clamp(0)


def _of_worst_patches(signals: Tensor) -> Tensor:
    return signals.topk(_WORST_PATCHES, 1).values.mean(1)


def _coreset(
    tokens: Tensor,
    rows: Rows,
    stream: torch.Generator,
    precision: FloatPrecision,
    inputs: FitInputs,
) -> Tensor:
    """Grows by the patches that it explains worst, so that rare but good patterns get in."""
    per_image = tokens.shape[1]
    picks = torch.randperm(len(rows) * per_image, generator=stream)[:_CANDIDATES]
    images, places = torch.from_numpy(rows)[picks // per_image], picks % per_image
    bank, step = tokens.new_empty(0, tokens.shape[2]).float(), _BANK // _BANK_ROUNDS
    for done, part in enumerate(torch.arange(len(picks)).chunk(_BANK_ROUNDS)):
        patches = normalize(tokens[images[part], places[part]].float(), dim=1)
        if done >= _BANK_ROUNDS // 4:  # the first quarter is random, and covers the usual
            with mixed_precision(tokens.device, precision):
                distances = torch.cat([_distance(block, bank) for block in patches.split(512)])
            patches = patches[distances.argsort(descending=True, stable=True)]
        bank = torch.cat([bank, patches[:step]])
        inputs.on_progress(done + 1, _BANK_ROUNDS)
    return bank


def _discriminant(good: Tensor, defective: Tensor) -> Tensor:
    """Fisher's direction, with the good images' covariance."""
    covariance = torch.cov(good.T, correction=0)
    ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-6
    shrunk = covariance + ridge * torch.eye(len(covariance), device=good.device)
    return torch.as_tensor(torch.linalg.solve(shrunk, defective.mean(0) - good.mean(0)))
