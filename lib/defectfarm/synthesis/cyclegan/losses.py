"""The cycle loss of Alam and Kehtarnavaz: α·L1 + β·LPIPS + γ·(1 − SSIM)."""

import copy
import hashlib
import io
import warnings
from functools import cache
from importlib.resources import files

import torch
from pytorch_msssim import ssim
from torch import Tensor, nn

from defectfarm.errors import UserError
from defectfarm.models.pretrained import VGG16, load_weights
from defectfarm.synthesis.cyclegan.config import CycleGanConfig
from defectfarm.training.devices import FloatPrecision, channels_last, uses_bfloat16
from defectfarm.training.inputs import Shape
from defectfarm.training.tensors import as_single_views

_LINEAR_WEIGHTS_SHA256 = "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868"


def _linear_weights() -> dict[str, Tensor]:
    """LPIPS ships them in a format that only pickle reads, so only the known bytes are opened."""
    file = files("lpips") / "weights/v0.1/vgg.pth"
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != _LINEAR_WEIGHTS_SHA256:
        raise UserError(f"{file} is not the file that lpips 0.1.4 ships. Install lpips again.")
    return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=False))


class Perceptual(nn.Module):
    """LPIPS on VGG16. Only its convolutions run in bfloat16, and its gradient is always finite."""

    def __init__(self) -> None:
        import lpips  # slow to import, and plain CycleGAN does not need it

        super().__init__()
        with warnings.catch_warnings(action="ignore"):
            # It starts random and downloads nothing. The real weights follow.
            self.lpips = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
        for name, weight in _linear_weights().items():
            self.lpips.get_parameter(name).data = weight
        names = {name: "features." + name.partition(".")[2] for name in self.lpips.net.state_dict()}
        weights = load_weights(VGG16, names.values())
        self.lpips.net.load_state_dict({name: weights[stored] for name, stored in names.items()})
        # Autocast would convert the frozen weights again at every call.
        self.net_in_bfloat16 = copy.deepcopy(self.lpips.net).bfloat16()
        self.eval().requires_grad_(False)

    def layers(self, images: Tensor, precision: FloatPrecision) -> list[Tensor]:
        """Unit-length features, as images × height × width × channels."""
        scaled = self.lpips.scaling_layer(images).contiguous(memory_format=torch.channels_last)
        halved = uses_bfloat16(images.device, precision)
        features = self.net_in_bfloat16(scaled.bfloat16()) if halved else self.lpips.net(scaled)
        layers = [layer.permute(0, 2, 3, 1).float() for layer in features]
        # The library divides by a square root whose gradient is NaN where all features are zero.
        return [layer * (layer.square().sum(3, keepdim=True) + 1e-10).rsqrt() for layer in layers]

    def forward(self, images: Tensor, targets: Tensor, precision: FloatPrecision) -> Tensor:
        ours, theirs = self.layers(images, precision), self.layers(targets, precision)
        distances = [
            (first - second).square().mean((1, 2)) @ linear.model[-1].weight.flatten()
            for first, second, linear in zip(ours, theirs, self.lpips.lins, strict=True)
        ]
        return torch.stack(distances).sum(0)


@cache
def perceptual_on(device: torch.device) -> Perceptual:
    return channels_last(Perceptual(), device)


class CycleLoss:
    """Call it outside autocast: SSIM is wrong in 16 bits."""

    TERMS = ("l1", "lpips", "ssim")

    def __init__(self, settings: CycleGanConfig, shape: Shape, device: torch.device) -> None:
        self._settings, self._view_channels = settings, shape.view_channels
        self._perceptual = perceptual_on(device) if settings.beta else None
        bell = (-((torch.arange(11, device=device) - 5) ** 2) / (2 * 1.5**2)).exp()
        # The library's own window, made here because it would copy one to the GPU at every call.
        self._window = (bell / bell.sum()).repeat(shape.channels, 1, 1, 1)

    def __call__(self, back: Tensor, real: Tensor, precision: FloatPrecision) -> Tensor:
        """The three weighted terms."""
        settings = self._settings
        lpips = structure = back.new_zeros(())
        if self._perceptual:
            views = (as_single_views(images, self._view_channels) for images in (back, real))
            lpips = self._perceptual(*views, precision).mean()
        if settings.gamma:
            structure = 1 - ssim((back + 1) / 2, (real + 1) / 2, data_range=1, win=self._window)
        l1 = (back - real).abs().mean()
        return torch.stack([settings.alpha * l1, settings.beta * lpips, settings.gamma * structure])
