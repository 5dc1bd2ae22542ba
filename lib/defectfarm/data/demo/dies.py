"""Draws one synthetic patterned die with a defect on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from defectfarm.data.images import Frame
from defectfarm.data.preprocessing import Position

SIDE = 96

Plane = NDArray[np.float64]


@dataclass(frozen=True)
class Product:
    """What the dies of one wafer have in common."""

    pitch: float
    vertical: bool
    substrate: float
    metal: float
    blur: float
    noise: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        substrate = rng.uniform(0.35, 0.5)
        return cls(
            pitch=rng.uniform(10, 16),
            vertical=rng.random() < 0.5,
            substrate=substrate,
            metal=substrate + rng.uniform(0.18, 0.32),
            blur=rng.uniform(0.5, 1.0),
            noise=rng.uniform(0.015, 0.04),
        )


def die_image(label: str, product: Product, rng: np.random.Generator) -> tuple[Frame, Position]:
    """The frame, and where an inspection tool would say that the defect is."""
    centre = rng.uniform(SIDE / 2 - 8, SIDE / 2 + 8, 2)
    y, x = np.indices((SIDE, SIDE)) - centre[::-1, None, None]
    across, along = (x, y) if product.vertical else (y, x)
    # A void sits on a line and a bridge between two.
    phase = {"void": 0.0, "bridge": 0.5}.get(label, rng.random())
    metal = edge(np.cos(2 * np.pi * (across / product.pitch + phase)) * 3)
    if label == "bridge":
        slant = np.abs(along - across * rng.uniform(-0.5, 0.5))
        link = edge(rng.uniform(0.8, 2.5) - slant) * edge(product.pitch / 2 - np.abs(across))
        metal = np.maximum(metal, link)
    if label == "void":
        metal *= 1 - _spot(x, y, rng.uniform(2.5, 4.5), rng)
    image = product.substrate + (product.metal - product.substrate) * metal
    for axis in (x, y):  # the streets between dies
        street = rng.choice([-1, 1]) * rng.uniform(16, 70)
        image += (0.22 - image) * edge(3 - np.abs(axis - street))
    for _ in range(rng.poisson(2.5)):  # harmless grain, which looks like a faint particle
        grain_x, grain_y = rng.normal(0, 14, 2)
        image -= rng.uniform(0.05, 0.17) * _spot(x - grain_x, y - grain_y, rng.uniform(1, 2.5), rng)
    image += _foreign_matter(label, x, y, rng)
    image = gaussian_filter(image, product.blur) * (1 + rng.normal(0, 0.0015) * x)
    image += rng.normal(rng.normal(0, 0.02), product.noise, image.shape)
    reported = (centre + rng.normal(0, 1, 2)).round()
    frame = (image.clip(0, 1) * 255).astype(np.uint8)[..., None]
    return frame, (int(reported[0]), int(reported[1]))


def _foreign_matter(label: str, x: Plane, y: Plane, rng: np.random.Generator) -> Plane | float:
    if label == "particle":
        return -rng.uniform(0.14, 0.4) * _spot(x, y, rng.uniform(2, 5.5), rng)
    if label == "residue":
        return (
            int(rng.choice([-1, 1]))
            * rng.uniform(0.06, 0.18)
            * _spot(x, y, rng.uniform(6, 13), rng)
        )
    if label == "scratch":
        along, across = _turned(x, y, rng)
        groove = edge(rng.uniform(0.5, 1.3) - np.abs(across - rng.normal(0, 0.01) * along**2))
        depth = rng.choice([-1, 1]) * rng.uniform(0.12, 0.3)
        return np.asarray(depth * groove * edge(rng.uniform(6, 26) - np.abs(along)))
    return 0.0


def edge(inside: Plane) -> Plane:
    """1 inside a shape and 0 outside, with one pixel between."""
    return (inside + 0.5).clip(0, 1)


def _turned(x: Plane, y: Plane, rng: np.random.Generator) -> tuple[Plane, Plane]:
    angle = rng.uniform(0, np.pi)
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def _spot(x: Plane, y: Plane, radius: float, rng: np.random.Generator) -> Plane:
    along, across = _turned(x, y, rng)
    stretch = rng.uniform(1, 1.8)
    return edge(radius - np.sqrt(along**2 / stretch + across**2 * stretch))
