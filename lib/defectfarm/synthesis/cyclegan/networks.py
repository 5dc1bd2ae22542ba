"""The generator and the PatchGAN discriminator of Zhu et al. (2017). Images run from -1 to 1."""

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, instance_norm

from defectfarm.training.inputs import Shape


class _InstanceNorm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:
            return instance_norm(x)
        # The same sum, by the one CPU kernel that is fast with channels last.
        if len(x) == 1:
            return batch_norm(x, None, None, training=True)
        return torch.cat([self(image) for image in x.split(1)])


def _normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    layer.bias = None  # the norm would cancel it
    return [layer, _InstanceNorm()]


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode="reflect")


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (_normalised(_conv(width, width, 3)) for _ in range(2))
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *second)

    def forward(self, x: Tensor) -> Tensor:
        return x + torch.as_tensor(self.body(x))


class Generator(nn.Module):
    """With a `window`, it returns its input plus a change that the window confines.

    A reference view passes through unchanged, since it never shows a defect.
    """

    window: Tensor | None

    def __init__(self, shape: Shape, width: int, blocks: int, window: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("window", window)
        channels, self._shape = shape.channels, shape
        relu = nn.ReLU(inplace=True)
        self.body = nn.Sequential(*_normalised(_conv(channels, width, 7)), relu)
        for wide in (width, 2 * width):
            self.body.extend([*_normalised(_conv(wide, 2 * wide, 3, 2)), relu])
        self.body.extend(_Residual(4 * width) for _ in range(blocks))
        for wide in (2 * width, width):
            self.body.extend([*_normalised(nn.ConvTranspose2d(2 * wide, wide, 3, 2, 1, 1)), relu])
        self.body.append(_conv(width, channels, 7))

    def forward(self, images: Tensor) -> Tensor:
        made = self._changed(images)
        if (reference := self._shape.reference) is None:
            return made
        views = list(made.split(self._shape.view_channels, 1))
        views[reference] = images.split(self._shape.view_channels, 1)[reference]
        return torch.cat(views, 1)

    def _changed(self, images: Tensor) -> Tensor:
        painted: Tensor = self.body(images).float()
        if self.window is None:
            return painted.tanh()
        # Added before the tanh, so that even a black pixel can turn white and stay in range.
        start = (0.95 * images).atanh()
        return images.lerp((start + 2 * painted).tanh(), self.window)


def discriminator(channels: int, width: int) -> nn.Sequential:
    """Each verdict sees 70 px."""
    leaky = nn.LeakyReLU(0.2, inplace=True)
    network = nn.Sequential(nn.Conv2d(channels, width, 4, 2, 1), leaky)
    for stride in (2, 2, 1):
        network.extend([*_normalised(nn.Conv2d(width, 2 * width, 4, stride, 1)), leaky])
        width *= 2
    return network.append(nn.Conv2d(width, 1, 4, 1, 1))
