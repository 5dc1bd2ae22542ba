"""A small U-Net that finds what does not belong in an image. It needs no labels or masks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    interpolate,
    pixel_shuffle,
    pixel_unshuffle,
)

from defectfarm.synthesis.levels import nearest_levels
from defectfarm.synthesis.transplant.marks import defect_channels, marked
from defectfarm.training.context import TrainContext
from defectfarm.training.devices import channels_last, random_stream, seeded
from defectfarm.training.inputs import Shape
from defectfarm.training.tensors import as_images, as_pixels, resized

RESTORER_STEPS = 600
_WINDOW = 64
_WIDTH = 16
_BATCH = 16
_RATE = 1e-2
_USUAL = 0.95
_VISIBLE = 0.015
_MARKED_WEIGHT = 2.0


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Restorer(nn.Module):
    may_change: Tensor
    usual_mask: Tensor
    """What it finds in good images too, such as the cut corners of a frame."""

    def __init__(self, shape: Shape, centred: bool) -> None:
        super().__init__()
        # A whole frame needs more pixels than a crop around the defect does.
        self.side = 4 * max(4, min(shape.size, _WINDOW if centred else 2 * _WINDOW) // 4)
        self.register_buffer("may_change", defect_channels(shape))
        self.register_buffer("usual_mask", torch.zeros(self.side, self.side))
        wide = 2 * _WIDTH
        self.fine = _layer(8 * shape.channels, _WIDTH)
        self.coarse = nn.Sequential(
            _layer(_WIDTH, wide, stride=2),
            _layer(wide, wide),
            _layer(wide, wide, dilation=2),
            _layer(wide, _WIDTH, dilation=4),
        )
        self.head = nn.Sequential(
            _layer(_WIDTH, _WIDTH), nn.Conv2d(_WIDTH, 4 * (1 + shape.channels), 3, padding=1)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of a mask of the defect, and what the defect added to the pixels there."""
        side = images.shape[-1]
        # Faint lines are learnt far sooner from the amplified detail than from the image.
        detail = (16 * (images - resized(resized(images, side // 4), side))).tanh()
        folded = pixel_unshuffle(torch.cat([2 * images - 1, detail], 1), 2)
        fine = self.fine(folded.contiguous(memory_format=torch.channels_last))
        found = pixel_shuffle(self.head(fine + interpolate(self.coarse(fine), scale_factor=2)), 2)
        return found[:, :1] - 3, found[:, 1:] / 4 * self.may_change

    def images(self, pixels: Tensor) -> Tensor:
        return resized(as_images(pixels), self.side)

    def defects_alone(self, pixels: Tensor) -> Tensor:
        """What each defect adds to its image. It fades to zero, so that it leaves no seam."""
        return torch.cat([self._lifted(self.images(part)) for part in pixels.split(_BATCH)])

    def restored(self, pixels: Tensor) -> Tensor:
        """The crops without their defects."""
        return as_pixels(as_images(pixels) - resized(self.defects_alone(pixels), pixels.shape[1]))

    def _lifted(self, images: Tensor) -> Tensor:
        mask, change = self(images)
        sureness: Tensor = mask.sigmoid() - self.usual_mask
        # Against each image's own peak, since every one of them is known to be defective.
        sureness /= sureness.amax((2, 3), keepdim=True).clamp(1e-6)
        under: Tensor = (images - change).clamp(0, 1)
        return (images - under) * (5 * sureness - 1.5).clamp(0, 1)


def trained_restorer(
    good: Tensor, shape: Shape, centred: bool, steps: int, seed: int, context: TrainContext
) -> Restorer:
    """It learns to find random marks on `good`, and what lay under them."""
    with seeded(seed):
        restorer = channels_last(Restorer(shape, centred), good.device)
    optimiser = torch.optim.AdamW(restorer.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=steps + 1)
    stream, window = random_stream(seed, 3), min(_WINDOW, restorer.side)
    good = torch.cat([as_pixels(restorer.images(part)) for part in good.split(256)])
    levels = nearest_levels(good)
    for step in range(steps):
        # Most windows touch an edge, or the corners would hardly ever be seen.
        y, x = (torch.randint(3, (2,), generator=stream) * (restorer.side - window) // 2).tolist()
        rows = torch.randint(len(good), (_BATCH,), generator=stream)
        clean = as_images(good[rows, y : y + window, x : x + window])
        spoilt = marked(marked(clean, stream, centred), stream, centred)
        spoilt = as_images(levels[as_pixels(clean.lerp(spoilt, restorer.may_change)).int()])
        optimiser.zero_grad()
        mask, change = restorer(spoilt)
        _loss(mask, change, spoilt - clean).backward()
        optimiser.step()
        schedule.step()
        context.stage_progress("learning what good images look like", step / steps)
    restorer.eval().requires_grad_(False)
    masks = torch.cat([restorer(as_images(part))[0] for part in good[:256].split(_BATCH)])
    restorer.usual_mask = masks[:, 0].sigmoid().quantile(_USUAL, 0)
    return restorer


def _loss(mask: Tensor, change: Tensor, truth: Tensor) -> Tensor:
    is_marked = (truth.abs().amax(1, keepdim=True) > _VISIBLE).float()
    finding = binary_cross_entropy_with_logits(mask, is_marked, 1 + _MARKED_WEIGHT * is_marked)
    return finding + (is_marked * (change - truth).abs()).mean() / is_marked.mean().clamp(1e-3)
