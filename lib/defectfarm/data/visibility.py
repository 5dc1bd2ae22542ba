"""Makes a picture that a person is shown visible. No model sees the result."""

import numpy as np

from defectfarm.data.images import Frame

_NEARLY_BLACK, _NEARLY_FLAT, _STRETCHED = 32, 12, 160


def visible(pixels: Frame, judged_by: Frame | None = None) -> Frame:
    """Stretches one that is nearly black or nearly flat. Others stay as the model sees them."""
    part = pixels if judged_by is None else judged_by
    darkest, brightest = int(part.min()), int(part.max())
    span = brightest - darkest
    if not span or (brightest >= _NEARLY_BLACK and span >= _NEARLY_FLAT):
        return pixels
    start = darkest * (255 - _STRETCHED) / (255 - span)  # a dark picture stays the darker one
    greys = start + (np.arange(256) - darkest) * (_STRETCHED / span)
    return np.asarray(greys.round().clip(0, 255), np.uint8)[pixels]
