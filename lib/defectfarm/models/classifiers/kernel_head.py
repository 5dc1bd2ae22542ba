"""Kernel ridge regression as a classifier's head: one linear solve, and no settings to tune."""

from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor, nn

from defectfarm.evaluation.calibration import fit_temperature

_RIDGE = 0.15
_MOST_CENTRES = 3000
_ROWS_AT_ONCE = 2**14
_RANK = 512


class Features(Protocol):
    """A tensor of rows × features, or something that reads its rows when they are asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Tensor: ...


class KernelHead(nn.Module):
    mean: Tensor
    scale: Tensor
    centres: Tensor
    coefficients: Tensor
    axes: Tensor
    """Many centres are kept only along these, their main axes. With few, it is empty."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "scale", "centres", "coefficients", "axes"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(_with_axes)  # type: ignore[no-untyped-call]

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
        self.centres, self.axes = self.standardised(sample), sample.new_empty(0)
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
        if self.centres.numel() > 2 * _RANK * sum(self.centres.shape):
            self._compress()
        return torch.as_tensor(left_out * sharpness)

    def _compress(self) -> None:
        """A new crop has next to nothing in common with a centre beyond the main axes."""
        centres = self.centres
        axes = centres[:: len(centres) // _RANK][:_RANK].T
        for _ in range(2):  # subspace iteration
            axes = torch.linalg.qr(centres.T @ (centres @ axes)).Q
        self.axes, self.centres = axes, centres @ axes
        lost = centres.square().sum(1) - self.centres.square().sum(1)
        self.coefficients = self.coefficients * (-lost / 2).exp()[:, None]

    def _kernel(self, points: Tensor) -> Tensor:
        lengths = points.square().sum(1, keepdim=True) + self.centres.square().sum(1)
        along = points @ self.axes if len(self.axes) else points
        return (along @ self.centres.T - lengths / 2).exp()


def _with_axes(head: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Heads that 0.1.0 stored have none."""
    state.setdefault(f"{prefix}axes", torch.empty(0))
