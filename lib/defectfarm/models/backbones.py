"""Frozen pretrained networks, and their features, which are computed once on a node."""

import hashlib
import os
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from defectfarm.data.datasets import Rows
from defectfarm.models.classifier import as_images, resized
from defectfarm.models.pretrained import DINOV2, VGG16, load_weights, weights_file
from defectfarm.models.worker import Precision, Worker, mixed_precision
from defectfarm.workspace.cache import cached_array

SIZE = 224
_IMAGES_A_CHUNK = 64


class Backbone(nn.Module):
    weights: str
    """Its name on Hugging Face."""
    output_shape: tuple[int, ...]
    network: Any
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def load_pretrained(self) -> None:
        self.network.load_state_dict(self._pretrained_state())
        self.eval().requires_grad_(False)

    def _pretrained_state(self) -> dict[str, Tensor]:
        return load_weights(self.weights, self.network.state_dict())

    def _input(self, images: Tensor) -> Tensor:
        scaled = (resized(images, SIZE) - self.mean) / self.deviation
        return scaled.contiguous(memory_format=torch.channels_last)

    def features(self, pixels: Tensor, rows: Rows, precision: Precision, worker: Worker) -> Tensor:
        """In float16. Chunks are cached by their content, so any job on the node can reuse them."""
        file = weights_file(self.weights).resolve()
        key = f"{file} {file.stat().st_mtime} {precision} {worker.device.type} {pixels.shape[1:]}"
        found = np.empty((len(rows), *self.output_shape), np.float16)
        # Each process takes its own order, so that several share the work and do not queue.
        numbers = np.random.default_rng(os.getpid()).permutation(np.unique(rows // _IMAGES_A_CHUNK))
        for done, number in enumerate(numbers):
            worker.progress(f"features, {done / len(numbers):.0%}", None)
            chunk = pixels[number * _IMAGES_A_CHUNK :][:_IMAGES_A_CHUNK]
            digest = hashlib.sha256(chunk.cpu().contiguous().numpy().data).hexdigest()
            fill = partial(self._compute, chunk.to(worker.device), precision)
            stored = cached_array(key + digest, (len(chunk), *self.output_shape), np.float16, fill)
            inside = rows // _IMAGES_A_CHUNK == number
            found[inside] = stored[rows[inside] % _IMAGES_A_CHUNK]
        return torch.from_numpy(found).to(worker.device)

    @torch.no_grad()
    def _compute(self, pixels: Tensor, precision: Precision, into: NDArray[Any]) -> None:
        with mixed_precision(pixels.device, precision):
            batches = pixels.split(len(pixels) if pixels.is_cuda else 4)
            features = [self(as_images(batch)) for batch in batches]
        into[:] = torch.cat(features).half().cpu().numpy()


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


class DinoV2(Backbone):
    """One token for each 14 px patch, in reading order."""

    weights = DINOV2
    grid = SIZE // 14
    output_shape = (grid**2, 384)

    def __init__(self) -> None:
        import timm

        super().__init__()
        name = DINOV2.removeprefix("timm/")
        self.network = timm.create_model(name, pretrained=False, img_size=SIZE, weight_init="skip")

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.network.forward_features(self._input(images))
        return tokens[:, self.network.num_prefix_tokens :]

    def _pretrained_state(self) -> dict[str, Tensor]:
        from timm.layers.pos_embed import resample_abs_pos_embed

        state = super()._pretrained_state()
        state["pos_embed"] = resample_abs_pos_embed(
            state["pos_embed"], [self.grid, self.grid], num_prefix_tokens=0
        )
        return state
