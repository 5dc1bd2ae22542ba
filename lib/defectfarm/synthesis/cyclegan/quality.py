"""How well images come back from the cycle, and the features that LPIPS judges them by."""

import torch
from torch import Tensor

from defectfarm.synthesis.cyclegan.losses import perceptual_on
from defectfarm.synthesis.cyclegan.model import CycleGan
from defectfarm.training.tensors import as_single_views, resized

MEASURES = ("psnr", "ssim", "uqi", "vif", "lpips")
_IMAGES = 64
_SMALLEST_FOR_VIF = 48


@torch.no_grad()
def cycle_quality(gan: CycleGan, good: Tensor) -> dict[str, float]:
    """Of good → defective → good, on the region that the networks see."""
    from torchmetrics.functional import image as metrics  # slow to import

    real = gan.region.cut(good[:_IMAGES])
    back = gan.averaged[0](gan.averaged[1](real))
    pair = [resized((x + 1) / 2, max(gan.region.side, _SMALLEST_FOR_VIF)) for x in (back, real)]
    # VIF's noise floor is in 8-bit levels. It is undefined for a blank image.
    fidelity = metrics.visual_information_fidelity(255 * pair[0], 255 * pair[1], reduction="none")
    found = {
        "psnr": metrics.peak_signal_noise_ratio(pair[0], pair[1], data_range=1.0),
        "ssim": metrics.structural_similarity_index_measure(pair[0], pair[1], data_range=1.0),
        "uqi": metrics.universal_image_quality_index(pair[0], pair[1]),
        "vif": fidelity.nanmedian(),
        "lpips": torch.nan,
    }
    if gan.settings.beta:
        views = (as_single_views(images, gan.shape.view_channels) for images in (back, real))
        found["lpips"] = perceptual_on(real.device)(*views, "float32").mean()
    return {name: float(torch.as_tensor(value)) for name, value in found.items()}


def vgg_features(gan: CycleGan, pixels: Tensor) -> Tensor:
    vgg = perceptual_on(pixels.device)
    deep = (
        vgg.layers(gan.region.cut(part[..., : gan.shape.view_channels]), "float32")[3].mean((1, 2))
        for part in pixels.split(16)
    )
    return torch.cat(list(deep))
