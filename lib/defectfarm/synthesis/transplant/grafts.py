"""Cuts out each real defect's own pixels, and adds them to good images in many shapes."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.synthesis.checks import Made, thumbnails
from defectfarm.synthesis.transplant.marks import (
    Span,
    defect_channels,
    log_uniform,
    scratches,
    smooth_noise,
)
from defectfarm.synthesis.transplant.restorer import Restorer
from defectfarm.training.inputs import Shape
from defectfarm.training.tensors import as_images, as_pixels, resized

Stretch = tuple[Span, Span]
"""The factors on a defect's width, and those on its length."""

ANY_DEFECT: Stretch = (0.5, 1.3), (1.5, 5)
"""A few examples seldom include the long defects, which a detector then misses."""
SAME_CLASS: Stretch = (0.7, 1.4), (0.7, 1.8)
"""A particle that is stretched further would look like a scratch."""

_STRENGTHS = (0.8, 2.0)
_BEND = 0.08
_HOSTS_TRIED = 3
_BATCH = 64


def transplant(
    restorer: Restorer,
    good: Tensor,
    real: Tensor,
    count: int,
    stream: torch.Generator,
    stretch: Stretch,
    turns: bool,
) -> Made:
    """The real defects take turns. Every pixel outside a defect is the good image's own."""
    defects = restorer.defects_alone(real[:count])
    donors = torch.arange(count) % len(defects)
    changes = (_reshaped(defects[rows], stream, stretch, turns) for rows in donors.split(_BATCH))
    crops, rows = _grafted(changes, good, stream)
    # A defect that was light on dark must not outshine both images where it lands on light.
    darkest = good.amin((1, 2), True)[rows].minimum(real.amin((1, 2), True)[donors])
    lightest = good.amax((1, 2), True)[rows].maximum(real.amax((1, 2), True)[donors])
    return Made.screened(crops.clamp(darkest, lightest), good[rows], rows.numpy(), real)


def scratched(
    cut: Preprocessing, good: Tensor, real: Tensor, count: int, stream: torch.Generator
) -> Made:
    """Drawn scratches in place of real defects, so they belong to no class."""
    channels = defect_channels(Shape.of(cut, []))
    changes = (
        (channels * scratches(len(rows), cut.size, stream, cut.is_centred)).to(good.device)
        for rows in torch.arange(count).split(_BATCH)
    )
    crops, rows = _grafted(changes, good, stream)
    return Made.screened(crops, good[rows], rows.numpy(), real)


def _grafted(
    batches: Iterable[Tensor], good: Tensor, stream: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Good crops with the changes added, and which ones they are."""
    hosts, crops, sources = thumbnails(good), [], []
    for changes in batches:
        rows = _best_hosts(changes, hosts, stream)
        crops.append(as_pixels(as_images(good[rows]) + resized(changes, good.shape[1])))
        sources.append(rows)
    return torch.cat(crops), torch.cat(sources)


def _reshaped(defects: Tensor, stream: torch.Generator, stretch: Stretch, turns: bool) -> Tensor:
    """Stretches and bends each where it lies, and then turns it around the crop's centre."""
    count, size, device = len(defects), defects.shape[-1], defects.device
    long, wide, turn, flip, strength = torch.rand(5, count, generator=stream).to(device)
    line = (torch.arange(size, device=device) + 0.5) * (2 / size) - 1
    places = torch.stack(torch.meshgrid(line, line, indexing="xy"), 2).view(-1, 2)
    middles, axes = _middles_and_axes(defects, places)

    angle, mirror = 2 * math.pi * turn * turns, 1 - 2 * (flip < 0.5) * turns
    rotations = torch.stack(
        [angle.cos() * mirror, -angle.sin(), angle.sin() * mirror, angle.cos()], 1
    )
    offsets = places @ rotations.view(-1, 2, 2) - middles
    noise = smooth_noise(2 * count, size, 4, stream).view(count, 2, -1).mT.to(device)
    offsets += _BEND * noise * (offsets.norm(dim=2, keepdim=True) + 0.3)
    factors = torch.stack([log_uniform(wide, *stretch[0]), log_uniform(long, *stretch[1])], 1)
    grid = (offsets @ (axes / factors[:, None]) @ axes.mT + middles).view(count, size, size, 2)
    moved = grid_sample(defects, grid, align_corners=False)
    return moved * log_uniform(strength, *_STRENGTHS)[:, None, None, None]


def _middles_and_axes(defects: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Each defect's centre of mass, and its short and long axes as columns."""
    mass = defects.abs().sum(1).flatten(1).square()[..., None] + 1e-12
    mass /= mass.sum(1, keepdim=True)
    middles = mass.mT @ places
    return middles, torch.linalg.eigh((mass * (places - middles)).mT @ (places - middles))[1]


def _best_hosts(changes: Tensor, hosts: Tensor, stream: torch.Generator) -> Tensor:
    """Of a few good images, the one in which most of the change shows: a cut needs a trace."""
    tried = torch.randint(len(hosts), (len(changes), _HOSTS_TRIED), generator=stream)
    before = hosts[tried]
    after = (before + resized(changes, hosts.shape[-1])[:, None]).clamp(0, 1)
    # Rounded, so that where all of it shows, the first is taken on every device.
    shown = (after - before).abs().sum((2, 3, 4)).round()
    return tried.gather(1, shown.argmax(1, keepdim=True).cpu())[:, 0]
