"""Augments a batch in one pass on its device. The caller draws the randomness."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

DRAWS = 11
"""Uniform numbers that each image needs."""

_ZOOM = 0.15
_SHIFT = 0.08
_CONTRAST = 0.1
_BRIGHTNESS = 0.025


def augment(images: Tensor, draws: Tensor, turns: bool = True, views: int = 1) -> Tensor:
    """Flips, turns, zooms and shifts, then changes contrast and colour a little.

    An image's `views` all get the same change, so they stay aligned.
    """
    signed = (draws * 2 - 1)[:, :, None, None]
    contrast = 1 + _CONTRAST * signed[:, 7:8]
    brightness = _BRIGHTNESS * signed[:, 8 : 8 + images.shape[1] // views].repeat(1, views, 1, 1)
    lit = (warp(images, draws, turns) - 0.5) * contrast + (0.5 + brightness)
    return lit.contiguous(memory_format=torch.channels_last)


def warp(images: Tensor, draws: Tensor, turns: bool = True) -> Tensor:
    quarter, tilts, tilt, flip, zoom, shift_x, shift_y = draws[:, :7].unbind(1)
    # Half of the images keep their lines upright, as dies mostly have them.
    angle = ((quarter * 4).floor() + (tilts < 0.5) * (tilt - 0.5)) * (math.pi / 2 * turns)
    mirror = 1 - 2 * (flip < 0.5) * turns
    scale = ((2 * zoom - 1) * _ZOOM).exp()
    cos, sin = angle.cos() * scale, angle.sin() * scale
    x, y = (2 * shift_x - 1) * _SHIFT, (2 * shift_y - 1) * _SHIFT
    matrices = torch.stack([cos * mirror, -sin, x, sin * mirror, cos, y], 1).view(-1, 2, 3, 1, 1)
    # `affine_grid` does the same several times slower on a CPU.
    size = images.shape[-1]
    line = (torch.arange(size, device=images.device) + 0.5) * (2 / size) - 1
    across, down, offset = matrices.unbind(2)
    grid = (across * line + (down * line[:, None] + offset)).permute(0, 2, 3, 1)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def every_turn(images: Tensor) -> Tensor:
    """The eight flips and turns of each image, as the first axis."""
    return torch.stack(
        [v.rot90(turn, (2, 3)) for v in (images, images.flip(3)) for turn in range(4)]
    )
