"""Synthetic defects of any number, size and kind, which no default was tuned on."""

import multiprocessing

import numpy as np
import pandas as pd

from defectfarm.data import images

_A_WAFER = 30


def write_defects(folder, count, size=64, channels=1, classes=6):
    """A ring on a noisy grating. Its radius and its sign tell the class."""
    wafers = [(folder, n, size, channels, classes) for n in range(count // _A_WAFER)]
    with multiprocessing.get_context("fork").Pool() as pool:
        rows = [row for rows in pool.starmap(_wafer, wafers) for row in rows]
    columns = ["image", "label", "wafer", "x", "y"]
    pd.DataFrame(rows, columns=columns).assign(synthetic=True).to_csv(folder / "m.csv", index=False)
    return folder / "m.csv"


def _wafer(folder, number, size, channels, classes):
    random, rows = np.random.default_rng(number), []
    (folder / f"{number}").mkdir(parents=True)
    y, x = (np.indices((size, size)) / size - 0.5)[..., None]
    for defect, label in enumerate(random.integers(classes, size=_A_WAFER)):
        radius = 0.05 + 0.3 * (label // 2) / (classes / 2)
        ring = np.exp(-(((np.hypot(x, y) - radius) / 0.03) ** 2)) * (-1) ** label
        grating = np.sin(random.uniform(10, 40) * x + random.uniform(0, 6))
        pixels = random.normal(
            random.uniform(90, 160) + 20 * grating + 60 * ring, 4, (size, size, channels)
        )
        name = f"{number}/{defect}.png"
        (folder / name).write_bytes(images.encode(pixels.clip(0, 255).astype(np.uint8)))
        rows.append([name, f"class {label}", number, *random.uniform(-30, 30, 2).round(2)])
    return rows
