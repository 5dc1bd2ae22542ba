"""Between 8-bit crops and the images that networks take."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def as_images(pixels: Tensor, factor: int = 1) -> Tensor:
    """Averaged down by `factor`. Channels stay last in memory, which convolutions prefer."""
    if factor > 1:  # as whole numbers, which is several times faster than `avg_pool2d`
        end, places = pixels.shape[1] // factor * factor, range(factor)
        rows = reduce(torch.add, (pixels[:, k:end:factor].int() for k in places))
        pixels = reduce(torch.add, (rows[:, :, k:end:factor] for k in places))
    return pixels.permute(0, 3, 1, 2).float() / (255 * factor**2)


def as_pixels(images: Tensor) -> Tensor:
    return (images.permute(0, 2, 3, 1) * 255).round().clamp(0, 255).byte()


def resized(images: Tensor, size: int | tuple[int, int]) -> Tensor:
    """A square crop, to another side or to a height and a width."""
    sides = (size, size) if isinstance(size, int) else size
    if images.shape[-2:] == sides:
        return images
    return interpolate(images, sides, mode="bilinear", antialias=images.shape[-1] > min(sides))


def flattened(images: Tensor) -> Tensor:
    """One row of pixels an image, centred on grey."""
    return images.permute(0, 2, 3, 1).flatten(1) - 0.5


def as_single_views(images: Tensor, view_channels: int) -> Tensor:
    """Each view as an image of its own, for a network that takes only grey or colour."""
    return images if images.shape[1] == view_channels else torch.cat(images.split(view_channels, 1))
