"""Shows on a crop where a model found something."""

import numpy as np
from PIL import Image

from defectfarm.data.images import to_pillow
from defectfarm.data.preprocessing import Pixels
from defectfarm.evaluation.metrics import Floats

_SIDE = 128
_RED = np.array([255, 30, 30])


def heat_overlay(crop: Pixels, heat: Floats) -> Pixels:
    """Red where `heat`, a grid over the crop, is highest. An image far below 0 stays plain."""
    image = to_pillow(crop).convert("RGB")
    under, smooth = (
        np.asarray(layer.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), np.float32)
        for layer in (image, Image.fromarray(heat.astype(np.float32)))
    )
    # A bad defect lifts the whole grid above 0, so the shading starts at half of the peak.
    peak = float(smooth.max())
    start, full = peak / 2 - 0.5, max(peak, 1)
    cover = 0.6 * ((smooth - max(start, -0.5)) / (full - start)).clip(0, 1)[..., None]
    return np.asarray(under + (_RED - under) * cover, np.uint8)
