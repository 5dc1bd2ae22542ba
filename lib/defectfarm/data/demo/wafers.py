"""Synthetic wafers: where the defects lie, and which class each has."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defectfarm.data.demo.dies import Product, die_image
from defectfarm.data.images import Frame

RADIUS = 50
"""In dies."""

Places = NDArray[np.float64]

# The rare class lies alone, as killer defects may, so a density filter can miss it.
_CLASSES_BY_SIGNATURE = {
    "scratch": {"scratch": 0.8, "particle": 0.15, "good": 0.05},
    "ring": {"residue": 0.7, "bridge": 0.2, "good": 0.1},
    "cluster": {"particle": 0.75, "bridge": 0.2, "good": 0.05},
    "nuisance": {"good": 0.7, "particle": 0.17, "residue": 0.06, "void": 0.07},
}


def wafers(
    count: int = 50, seed: int = 0, tied: bool = True
) -> Iterator[tuple[Frame, dict[str, Any]]]:
    """With `tied`, a defect's class depends on its signature. Without, classes are shuffled."""
    rng = np.random.default_rng(seed)
    rows: list[dict[str, Any]] = []
    for wafer in range(count):
        for signature, places in _signatures(rng).items():
            shares = _CLASSES_BY_SIGNATURE[signature]
            for x, y in places[np.hypot(*places.T) < RADIUS].round(1):
                label = rng.choice(list(shares), p=list(shares.values()))
                place = {"wafer": f"W{wafer + 1:03}", "x": x, "y": y, "signature": signature}
                rows.append({"label": str(label), **place})
    labels = [row["label"] for row in rows]
    products = {name: Product.random(rng) for name in sorted({row["wafer"] for row in rows})}
    for row, label in zip(rows, labels if tied else rng.permutation(labels), strict=True):
        frame, (pixel_x, pixel_y) = die_image(label, products[row["wafer"]], rng)
        yield frame, row | {"label": str(label), "pixel_x": pixel_x, "pixel_y": pixel_y}


def _signatures(rng: np.random.Generator) -> dict[str, Places]:
    found = {"nuisance": _scattered(rng, int(rng.integers(12, 26)), RADIUS)}
    if rng.random() < 0.45:
        along = rng.uniform(-25, 25, rng.integers(20, 36))
        line = along[:, None] * _on_circle(rng, 1) + rng.normal(0, 0.6, (len(along), 2))
        found["scratch"] = _scattered(rng, 1, 25) + line
    if rng.random() < 0.2:
        found["ring"] = _on_circle(rng, 80) * rng.normal(rng.uniform(25, 42), 1, (80, 1))
    if rng.random() < 0.6:
        found["cluster"] = _scattered(rng, 1, 38) + rng.normal(0, 4, (rng.integers(18, 40), 2))
    return found


def _on_circle(rng: np.random.Generator, count: int) -> Places:
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _scattered(rng: np.random.Generator, count: int, radius: float) -> Places:
    return np.asarray(_on_circle(rng, count) * radius * np.sqrt(rng.random((count, 1))))
