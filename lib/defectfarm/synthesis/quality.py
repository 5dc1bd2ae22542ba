"""How well images come back from the cycle, and how near made defects are to real ones."""

import warnings

import torch
from torch import Tensor, nn

from defectfarm.synthesis.checks import thumbnails
from defectfarm.synthesis.cyclegan import CycleGan
from defectfarm.synthesis.losses import perceptual_on
from defectfarm.training.devices import seeded
from defectfarm.training.tensors import as_single_views, resized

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


@torch.no_grad()
def kernel_distance(gan: CycleGan, made: Tensor, real: Tensor) -> float:
    """KID on VGG16's features, or on thumbnails where the job needs no download."""
    from torchmetrics.image.kid import KernelInceptionDistance

    if (subset := min(len(made), len(real), _IMAGES)) < 2:
        return torch.nan
    sets = [_features(gan, pixels[: 4 * _IMAGES]) for pixels in (made, real)]
    centre, spread = sets[1].mean(0), sets[1].var(0).mean().sqrt().clamp(1e-6)
    with warnings.catch_warnings(action="ignore"), seeded(0):
        # Only the first rank comes here, so waiting for the others would never end.
        metric = KernelInceptionDistance(nn.Identity(), subset_size=subset, sync_on_compute=False)
        for is_real, features in enumerate(sets):
            metric.update(((features - centre) / spread).cpu(), real=bool(is_real))
        return float(metric.compute()[0])


def _features(gan: CycleGan, pixels: Tensor) -> Tensor:
    if not gan.settings.beta:
        return thumbnails(pixels).flatten(1)
    vgg = perceptual_on(pixels.device)
    deep = (
        vgg.layers(gan.region.cut(part[..., : gan.shape.view_channels]), "float32")[3].mean((1, 2))
        for part in pixels.split(16)
    )
    return torch.cat(list(deep))
