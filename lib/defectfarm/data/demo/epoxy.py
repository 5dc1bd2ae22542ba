"""Synthetic epoxy drops: rings on a die pad, as Alam and Kehtarnavaz inspect them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from defectfarm.data.demo.dies import Plane, edge
from defectfarm.data.images import Frame

SIDE = 128
_DEFECTS = ("excess", "too-little", "missing")
_PAD, _SUBSTRATE, _EPOXY = np.array([[0.78, 0.66, 0.42], [0.2, 0.27, 0.24], [0.36, 0.38, 0.43]])


def drops(count: int = 1200, seed: int = 0) -> Iterator[tuple[Frame, dict[str, Any]]]:
    """One in eight is defective: more than on a line, so that there are enough to test on."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        label = "good" if number % 8 else _DEFECTS[number // 8 % len(_DEFECTS)]
        yield _drop_image(label, rng), {"label": label}


def _drop_image(label: str, rng: np.random.Generator) -> Frame:
    y, x = np.indices((SIDE, SIDE)) - rng.normal(SIDE / 2, 2, (2, 1, 1))
    pad = edge(rng.uniform(52, 57) - np.maximum(np.abs(x), np.abs(y)))
    brushing = 1 + gaussian_filter(rng.normal(0, 0.2, x.shape), (0.6, 6))
    image = _mix(_SUBSTRATE, _PAD * brushing[..., None], pad)
    if label != "missing":
        depth = _ring_depth(label, x - rng.normal(0, 2), y - rng.normal(0, 2), rng)
        dome = gaussian_filter(np.sqrt(depth.clip(0)), 1.2)
        shine = np.gradient(dome, axis=0) + np.gradient(dome, axis=1)
        image = _mix(image, _EPOXY + rng.uniform(0.25, 0.45) * shine[..., None], edge(depth))
    image = gaussian_filter(image, (0.6, 0.6, 0)) * rng.uniform(0.88, 1.1)
    return np.asarray((image + rng.normal(0, 0.015, image.shape)).clip(0, 1) * 255, np.uint8)


def _ring_depth(label: str, x: Plane, y: Plane, rng: np.random.Generator) -> Plane:
    """How far inside the epoxy each pixel is."""
    angle = np.arctan2(y, x) + rng.uniform(0, 2 * np.pi)
    wobble = sum(rng.normal(0, 0.5) * np.cos(k * angle + rng.uniform(0, 7)) for k in (1, 2, 3, 5))
    arc = np.exp((np.cos(angle) - 1) * rng.uniform(2, 14))
    fault = {"excess": rng.uniform(3.5, 12), "too-little": -rng.uniform(3.5, 9)}.get(label, 0)
    half_width = rng.uniform(6.5, 9) + wobble + fault * arc
    return np.asarray(half_width - np.abs(np.hypot(x, y) - rng.uniform(26, 31)))


def _mix(under: NDArray[np.float64], over: NDArray[np.float64], cover: Plane) -> Plane:
    return np.asarray(under + (over - under) * cover[..., None])
