"""Fits a reference image to its defect image, so that what differs between them is the defect."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

MAX_SHIFT = 4
"""In pixels of the frame, each way."""
_SAMPLES_A_SIDE = 64
_COST_OF_A_PIXEL = 1e-3
_SMALLEST_SHARE, _LEAST_CONTRAST, _MOST_GAIN = 0.1, 16, 2

type Patch = NDArray[np.uint8]


def fitted_reference(defect: Patch, surroundings: Patch) -> Patch:
    """`surroundings` is the reference's patch, with `MAX_SHIFT` more pixels on every side."""
    height, width = defect.shape[:2]
    step = max(1, max(height, width) // _SAMPLES_A_SIDE)
    wanted = defect[::step, ::step, defect.shape[2] // 2].astype(np.float32).ravel()
    plane = surroundings[..., surroundings.shape[2] // 2].astype(np.float32)
    shifted = sliding_window_view(plane, (height, width))[..., ::step, ::step].reshape(
        -1, wanted.size
    )
    best = _best_match(wanted, shifted)
    top, left = divmod(best, 2 * MAX_SHIFT + 1)
    gain, offset = _lighting(wanted, shifted[best])
    patch = surroundings[top : top + height, left : left + width]
    return np.asarray((gain * patch.astype(np.float32) + offset).round().clip(0, 255), np.uint8)


def _best_match(wanted: NDArray[np.float32], shifted: NDArray[np.float32]) -> int:
    """By normalised cross-correlation. Along a line or on a blank area, the least shift wins."""
    wanted, shifted = wanted - wanted.mean(), shifted - shifted.mean(1, keepdims=True)
    lengths = np.sqrt(np.einsum("ij,ij->i", shifted, shifted) * (wanted @ wanted))
    steps = np.abs(np.arange(-MAX_SHIFT, MAX_SHIFT + 1))
    cost = _COST_OF_A_PIXEL * np.add.outer(steps, steps).ravel()
    return int(np.argmax(shifted @ wanted / (lengths + 1) - cost))


def _lighting(wanted: NDArray[np.float32], found: NDArray[np.float32]) -> tuple[float, float]:
    """A gain and an offset. They come from medians, which a defect hardly moves."""
    gain, is_bright = 1.0, found > found.mean()
    if _SMALLEST_SHARE < is_bright.mean() < 1 - _SMALLEST_SHARE:
        ours, theirs = (
            float(np.median(image[is_bright]) - np.median(image[~is_bright]))
            for image in (wanted, found)
        )
        if theirs >= _LEAST_CONTRAST and 1 / _MOST_GAIN <= ours / theirs <= _MOST_GAIN:
            gain = ours / theirs
    return gain, float(np.median(wanted - gain * found))
