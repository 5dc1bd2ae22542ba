"""Random scratches and blots: defects that need no real example."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from defectfarm.training.inputs import Shape

_HALF_LENGTHS = (0.06, 0.75)
_HALF_WIDTHS = (0.008, 0.14)
_SHORTEST_SCRATCH, _WIDEST_SCRATCH = 0.25, 0.09
_FAINTEST = 0.08

Span = tuple[float, float]


def smooth_noise(count: int, size: int, cells: int, stream: torch.Generator) -> Tensor:
    """Images × 1 × size × size, with about `cells` bumps across."""
    return interpolate(torch.randn(count, 1, cells, cells, generator=stream), size, mode="bicubic")


def log_uniform(shares: Tensor, low: float, high: float) -> Tensor:
    return low * torch.pow(high / low, shares)


def defect_channels(shape: Shape) -> Tensor:
    """Channels × 1 × 1: one, or zero for those of a reference, which never shows a defect."""
    views = torch.arange(shape.channels)[:, None, None] // shape.view_channels
    return (views != (shape.reference or -1)).float()


def marked(images: Tensor, stream: torch.Generator, centred: bool) -> Tensor:
    """Each gets one mark: black, white, or in a colour from another of the images."""
    count, _, size, _ = images.shape
    kind, faintness = torch.rand(2, count, 1, 1, 1, generator=stream).to(images.device)
    y, x = torch.randint(size, (2,), generator=stream).tolist()
    borrowed = images.roll(1, 0)[:, :, y, x, None, None]
    colour = torch.where(kind < 0.5, (kind < 0.25).float(), borrowed)
    opacity = log_uniform(faintness, _FAINTEST, 8).clamp(max=1)
    cover = _cover(count, size, stream, centred, _HALF_LENGTHS, _HALF_WIDTHS)
    return images.lerp(colour, opacity * cover.to(images.device))


def scratches(count: int, size: int, stream: torch.Generator, centred: bool) -> Tensor:
    """Changes to add to images: long lines, light or dark, from faint to solid."""
    side, faintness = torch.rand(2, count, 1, 1, 1, generator=stream)
    strength: Tensor = (side - 0.5).sign() * log_uniform(faintness, _FAINTEST, 3).clamp(max=1)
    lengths, widths = (_SHORTEST_SCRATCH, _HALF_LENGTHS[1]), (_HALF_WIDTHS[0], _WIDEST_SCRATCH)
    return strength * _cover(count, size, stream, centred, lengths, widths)


def _cover(
    count: int, size: int, stream: torch.Generator, centred: bool, lengths: Span, widths: Span
) -> Tensor:
    """Bent bands with ragged edges. A short, wide one is a blot."""
    left, top, turn, long, wide, bend, ragged = torch.rand(7, count, 1, 1, 1, generator=stream)
    line, spread = (torch.arange(size) + 0.5) / size - 0.5, 0.15 if centred else 0.9
    x, y = line - (left - 0.5) * spread, line[:, None] - (top - 0.5) * spread
    cos, sin = (2 * math.pi * turn).cos(), (2 * math.pi * turn).sin()
    along = x * cos + y * sin
    across = y * cos - x * sin + 1.5 * bend * along**2 + 0.02 * smooth_noise(count, size, 5, stream)
    length = log_uniform(long, *lengths)
    width = log_uniform(wide, *widths).minimum(length)
    depth: Tensor = size * (width - across.abs()).minimum(length - along.abs())
    fraying: Tensor = 1.5 * ragged**2 * smooth_noise(count, size, size // 2, stream)
    return (depth + 0.5 + fraying).clamp(0, 1)
