"""Pretrained networks, and their frozen features, which are computed once on a node."""

import hashlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from defectfarm.data.datasets import Rows
from defectfarm.models.devices import Precision, mixed_precision
from defectfarm.models.pretrained import DINOV2, RESNET18, VGG16, load_weights, weights_file
from defectfarm.models.tensors import as_images, resized
from defectfarm.models.worker import Worker
from defectfarm.workspace.cache import cached_items

SIZE = 224
_PATCH = 14
_SMALLEST_SIDE = 126


class Backbone(nn.Module):
    weights: str
    """Its name on Hugging Face."""
    output_shape: tuple[int, ...]
    side = SIZE
    is_loaded = False
    network: Any
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def load_pretrained(self) -> None:
        state = load_weights(self.weights, self.network.state_dict())
        self.network.load_state_dict(self._fitted(state))
        self.eval().requires_grad_(False)
        self.is_loaded = True

    def _fitted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return state

    def _input(self, images: Tensor) -> Tensor:
        scaled = (resized(images, self.side) - self.mean) / self.deviation
        return scaled.contiguous(memory_format=torch.channels_last)

    def features(self, pixels: Tensor, rows: Rows, precision: Precision, worker: Worker) -> Tensor:
        """In float16. Each crop's are cached by its content, so any job on the node reuses them."""
        file, device = weights_file(self.weights).resolve(), worker.device
        kind = f"{type(self).__name__} {self.side} {precision} {device.type} {pixels.shape[1:]}"
        crops = (pixels[row].cpu().contiguous().numpy().data for row in rows)
        keys = [hashlib.sha256(crop).digest() for crop in crops]
        batch = 64 if device.type == "cuda" else 4

        @torch.no_grad()
        def compute(places: list[int], share_done: float) -> NDArray[np.float16]:
            worker.progress(f"features, {share_done:.0%}", None)
            if not self.is_loaded:
                self.load_pretrained()
            # Rounding depends on a batch's shape, so every batch is full.
            chosen = torch.from_numpy(np.resize(rows[places], batch))
            with mixed_precision(device, precision):
                found: Tensor = self.eval()(as_images(pixels[chosen].to(device)))
            return found[: len(places)].half().cpu().numpy()

        found = np.empty((len(rows), *self.output_shape), np.float16)
        cached_items(f"{file} {file.stat().st_mtime} {kind}", keys, found, compute, batch)
        return torch.from_numpy(found).to(device)


def _timm(weights: str, **options: Any) -> Any:
    import timm

    return timm.create_model(weights.removeprefix("timm/"), num_classes=0, **options)


class Vgg16(Backbone):
    """The last pooling layer's output, flattened."""

    weights = VGG16
    output_shape = (512 * 7 * 7,)

    def __init__(self) -> None:
        from torchvision.models import vgg

        super().__init__()
        self.network = nn.ModuleDict({"features": vgg.make_layers(vgg.cfgs["D"])})

    def forward(self, images: Tensor) -> Tensor:
        return torch.flatten(self.network.features(self._input(images)), 1)


class _Dino(Backbone):
    weights = DINOV2

    def _fitted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Its positions were learnt on a larger grid."""
        from timm.layers.pos_embed import resample_abs_pos_embed

        grid = [self.side // _PATCH] * 2
        places = resample_abs_pos_embed(state["pos_embed"], grid, num_prefix_tokens=0)
        return state | {"pos_embed": places}


class DinoV2(_Dino):
    """One token for each 14 px patch, in reading order."""

    grid = SIZE // _PATCH
    output_shape = (grid**2, 384)

    def __init__(self) -> None:
        super().__init__()
        self.network = _timm(DINOV2, img_size=SIZE, weight_init="skip")

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.network.forward_features(self._input(images))
        return tokens[:, self.network.num_prefix_tokens :]


class Pooled(Backbone):
    """A vector for each crop: of several layers, the whole, the centre and the strongest place."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.side = min(max(round(size / _PATCH) * _PATCH, _SMALLEST_SIDE), SIZE)

    def forward(self, images: Tensor) -> Tensor:
        parts = []
        for maps, whole in self.layers(self._input(images)):
            side = maps.shape[-1]
            centre = slice(side // 2 - 1, side // 2 + 1 + side % 2)
            parts += [whole, maps[..., centre, centre].float().mean((2, 3)), maps.amax((2, 3))]
        return torch.cat([part.float() for part in parts], 1)

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each one's maps, and its summary of the whole image."""
        raise NotImplementedError


class PooledDinoV2(Pooled, _Dino):
    output_shape = (3 * 3 * 384,)

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.network = _timm(DINOV2, img_size=self.side, weight_init="skip")

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        found = self.network.forward_intermediates(
            images, [7, 9, 11], return_prefix_tokens=True, norm=True, intermediates_only=True
        )
        return [(maps, tokens[:, 0]) for maps, tokens in found]


class PooledResNet18(Pooled):
    weights = RESNET18
    output_shape = (3 * (128 + 256 + 512),)

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.network = _timm(RESNET18)

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        found = self.network.forward_intermediates(images, 3, intermediates_only=True)
        return [(maps, maps.float().mean((2, 3))) for maps in found]
