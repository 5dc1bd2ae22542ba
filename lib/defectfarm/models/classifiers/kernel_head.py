"""Kernel ridge regression as a classifier's head: one linear solve, and no settings to tune."""

from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor, nn

from defectfarm.evaluation.calibration import fit_temperature

_RIDGE = 0.15
_MOST_CENTRES = 3000
_ROWS_AT_ONCE = 2**14


class Features(Protocol):
    """A tensor of rows × features, or something that reads its rows when they are asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Tensor: ...


class KernelHead(nn.Module):
    mean: Tensor
    scale: Tensor
    centres: Tensor
    coefficients: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "scale", "centres", "coefficients"):
            self.register_buffer(name, torch.empty(0))

    def forward(self, features: Tensor) -> Tensor:
        return self._kernel(self.standardised(features)) @ self.coefficients

    def standardised(self, features: Tensor) -> Tensor:
        """To a length of about one."""
        return (features.float() - self.mean) * self.scale

    def fit(self, features: Features, labels: Tensor, class_weights: Tensor) -> Tensor:
        """Returns each row's logits as they would be had it been left out."""
        sample = features[:: 1 + (len(features) - 1) // _MOST_CENTRES].float()
        self.mean, variance = sample.mean(0), sample.var(0, correction=0)
        # The shared part keeps a feature that happens not to vary from being blown up.
        self.scale = ((variance + 0.01 * variance.mean() + 1e-6) * len(variance)).rsqrt()
        self.centres = self.standardised(sample)
        identity = torch.eye(len(sample), dtype=torch.float64, device=sample.device)
        root = torch.linalg.cholesky(self._kernel(self.centres).double() + 1e-3 * identity)
        whiten = torch.linalg.solve_triangular(root, identity, upper=False).T.float()

        @lru_cache(1)  # a small set is mapped once, and a large one never all at once
        def mapped(start: int) -> Tensor:
            parts = features[start : start + _ROWS_AT_ONCE].split(2048)
            return torch.cat([self._kernel(self.standardised(part)) @ whiten for part in parts])

        targets = torch.eye(len(class_weights), device=sample.device)[labels]
        weights = (class_weights[labels] / class_weights[labels].mean())[:, None]
        starts = range(0, len(labels), _ROWS_AT_ONCE)
        parts = list(
            zip(starts, weights.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True)
        )
        system, right_side = _RIDGE * identity, sample.new_zeros(len(sample), len(class_weights))
        for start, weight, target in parts:
            system += mapped(start).T @ (weight * mapped(start))
            right_side += mapped(start).T @ (weight * target)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system)).float()
        solution = inverse @ right_side

        def leave_one_out(start: int, weight: Tensor, target: Tensor) -> Tensor:
            leverage = weight * (mapped(start) @ inverse * mapped(start)).sum(1, keepdim=True)
            return (mapped(start) @ solution - leverage * target) / (1 - leverage).clamp(1e-3)

        left_out = torch.cat([leave_one_out(*part) for part in parts])
        sharpness = 4 / fit_temperature(4 * left_out.cpu().numpy(), labels.cpu().numpy())
        self.coefficients = whiten @ solution * sharpness
        return torch.as_tensor(left_out * sharpness)

    def _kernel(self, points: Tensor) -> Tensor:
        lengths = points.square().sum(1, keepdim=True) + self.centres.square().sum(1)
        return (points @ self.centres.T - lengths / 2).exp()
