"""Kernel ridge regression as a classifier's head: one linear solve, and no settings to tune."""

import torch
from torch import Tensor, nn

from defectfarm.evaluation.calibration import fit_temperature

_RIDGE = 0.15
_MOST_CENTRES = 3000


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

    def fit(self, features: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
        """Returns each row's logits as they would be had it been left out."""
        sample = features[:: 1 + (len(features) - 1) // _MOST_CENTRES].float()
        self.mean, variance = sample.mean(0), sample.var(0, correction=0)
        # The shared part keeps a feature that happens not to vary from being blown up.
        self.scale = ((variance + 0.01 * variance.mean() + 1e-6) * len(variance)).rsqrt()
        self.centres = self.standardised(sample)
        identity = torch.eye(len(sample), dtype=torch.float64, device=features.device)
        root = torch.linalg.cholesky(self._kernel(self.centres).double() + 1e-3 * identity)
        whiten = torch.linalg.solve_triangular(root, identity, upper=False).T.float()
        mapped = torch.cat(
            [self._kernel(self.standardised(f)) @ whiten for f in features.split(2048)]
        )

        targets = torch.eye(len(class_weights), device=features.device)[labels]
        weights = (class_weights[labels] / class_weights[labels].mean())[:, None]
        system = (mapped.T @ (weights * mapped)).double() + _RIDGE * identity
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system)).float()
        solution = inverse @ (mapped.T @ (weights * targets))
        leverage = weights * (mapped @ inverse * mapped).sum(1, keepdim=True)
        left_out = (mapped @ solution - leverage * targets) / (1 - leverage).clamp(1e-3)
        sharpness = 4 / fit_temperature(4 * left_out.cpu().numpy(), labels.cpu().numpy())
        self.coefficients = whiten @ solution * sharpness
        return torch.as_tensor(left_out * sharpness)

    def _kernel(self, points: Tensor) -> Tensor:
        lengths = points.square().sum(1, keepdim=True) + self.centres.square().sum(1)
        return (points @ self.centres.T - lengths / 2).exp()
