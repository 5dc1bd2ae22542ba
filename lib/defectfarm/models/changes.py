"""Where a defect image differs from its reference, as weights to pool features with."""

import torch
from torch import Tensor

from defectfarm.training.inputs import Shape

_BLUR = 5


def difference(images: Tensor, shape: Shape) -> Tensor:
    views = torch.split(images, shape.view_channels, 1)
    return views[0] - views[shape.reference or 0]


def change_weights(differences: Tensor, side: int) -> Tensor:
    """Images × 1 × side × side, adding up to one. They favour solid changes near the centre.

    Blurring and cubing leave little of the thin seams that every edge has between two images.
    """
    size, device = int(differences.shape[-1]), differences.device
    with torch.autocast(device.type, enabled=False):
        pixels, cells = ((torch.arange(n, device=device) + 0.5) / n - 0.5 for n in (size, side))
        # As products, which are many times faster than `avg_pool2d` on a CPU.
        blur = ((pixels[:, None] - pixels).abs() < _BLUR / 2 / size) / _BLUR
        strength = (blur @ differences.float() @ blur).abs().mean(1, keepdim=True) ** 3
        nearness = (1 - side * (cells[:, None] - pixels).abs()).clamp(0)
        to_cells = nearness * (-((4 * pixels) ** 2)).exp()
        weights = to_cells @ strength @ to_cells.T + 1e-7
        return weights / weights.sum((2, 3), keepdim=True)
