"""Shows on a crop where a model found something."""

import numpy as np
from PIL import Image

from defectfarm.data.preprocessing import Pixels
from defectfarm.evaluation.metrics import Floats

_SIDE = 128
_RED = np.array([255, 30, 30])


def heat_overlay(crop: Pixels, heat: Floats) -> Pixels:
    """Red where `heat`, a grid over the crop, is above 0."""
    image = Image.fromarray(crop[..., 0] if crop.shape[2] == 1 else crop).convert("RGB")
    under, smooth = (
        np.asarray(layer.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), np.float32)
        for layer in (image, Image.fromarray(heat.astype(np.float32)))
    )
    cover = (smooth / 4 + 0.15).clip(0, 0.6)[..., None]
    return np.asarray(under + (_RED - under) * cover, np.uint8)
