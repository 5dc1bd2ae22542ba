"""Pretrained networks, and their frozen features, which are computed once in a cluster."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from defectfarm.data.store.datasets import Rows
from defectfarm.errors import UserError
from defectfarm.models.changes import change_weights, difference
from defectfarm.models.pretrained import (
    CONVNEXT_ATTO,
    DINOV2,
    RESNET18,
    VGG16,
    load_weights,
    weights_file,
)
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.devices import FloatPrecision, mixed_precision, random_stream
from defectfarm.training.inputs import Shape
from defectfarm.training.tensors import as_images, resized
from defectfarm.workspace.cache import cached_items, file_digest

SIZE = 224
_BATCH = {"cpu": 4, "cuda": 64}
_BATCHES_A_LANE = 4
_PATCH = 14
_SMALLEST_SIDE = 126


class Backbone(nn.Module):
    """It defines `encode` for one view. The features of a crop's views follow each other."""

    weights: str
    """Its name on Hugging Face."""
    view_shape: tuple[int, ...]
    """Of one view's features."""
    side: int | tuple[int, int] = SIZE
    """What a crop is scaled to: a square, or a height and a width."""
    is_loaded = False
    network: Any
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._crop_shape = shape
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.view_shape[:-1], self.view_shape[-1] * len(self._crop_shape.views))

    def encode(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        views = images.split(self._crop_shape.view_channels, 1)
        features = self._encode_views([self._input(view) for view in views], images)
        if (reference := self._crop_shape.reference) is not None:
            features[reference] = features[0] - features[reference]
        return torch.cat(features, -1)

    def _encode_views(self, views: list[Tensor], images: Tensor) -> list[Tensor]:
        return [self.encode(view) for view in views]

    def load_pretrained(self) -> None:
        self.network.load_state_dict(self._pretrained_state())
        self.eval().requires_grad_(False)
        self.is_loaded = True

    @classmethod
    def weights_digest(cls) -> str:
        return file_digest(weights_file(cls.weights))

    def _pretrained_state(self) -> dict[str, Tensor]:
        return load_weights(self.weights, self.network.state_dict())

    def _input(self, images: Tensor) -> Tensor:
        scaled = (resized(images, self.side) - self.mean) / self.deviation
        return scaled.contiguous(memory_format=torch.channels_last)

    def features(
        self, crops: Crops, rows: Rows, precision: FloatPrecision, context: TrainContext
    ) -> Tensor:
        """In float16. Each crop's are cached by its name, so any job on any node reuses them."""
        device = context.device
        layout = f"{crops.crop_shape} {self._crop_shape.views} {self.output_shape}"
        kind = f"{type(self).__name__} {self.side} {precision} {layout}"
        batch, lanes = _BATCH[device.type], context.lanes()

        @torch.no_grad()
        def encoded(pixels: Tensor) -> NDArray[np.float16]:
            with mixed_precision(device, precision):
                found: Tensor = self(as_images(pixels))
            return found.half().cpu().numpy()

        def compute(places: list[int], share_done: float) -> NDArray[np.float16]:
            context.stage_progress(f"features of {len(rows):,} images", share_done)
            if not self.is_loaded:
                self.load_pretrained()
            self.eval()
            # Rounding depends on a batch's shape, so every batch is full.
            pixels = crops[np.resize(rows[places], batch * math.ceil(len(places) / batch))]
            return np.concatenate(context.map(encoded, pixels.split(batch), lanes))[: len(places)]

        found = np.empty((len(rows), *self.output_shape), np.float16)
        # It leaves out the device, so that a CPU can go on with what a GPU has computed.
        key = f"{self.weights_digest()} {kind}"
        at_once = batch if lanes == 1 else batch * lanes * _BATCHES_A_LANE
        cached_items(key, crops.names(rows), found, compute, at_once, crops.features_folder)
        return torch.from_numpy(found).to(device)


def _timm(weights: str, **options: Any) -> Any:
    import timm

    return timm.create_model(weights.removeprefix("timm/"), num_classes=0, **options)


class Vgg16(Backbone):
    """The last pooling layer's output, flattened."""

    weights = VGG16
    view_shape = (512 * 7 * 7,)

    def __init__(self, shape: Shape) -> None:
        from torchvision.models import vgg

        super().__init__(shape)
        self.network = nn.ModuleDict({"features": vgg.make_layers(vgg.cfgs["D"])})

    def encode(self, images: Tensor) -> Tensor:
        return torch.flatten(self.network.features(images), 1)


class _Dino(Backbone):
    weights = DINOV2

    def _pretrained_state(self) -> dict[str, Tensor]:
        """Its positions were learnt on a larger grid."""
        from timm.layers.pos_embed import resample_abs_pos_embed

        state, grid = super()._pretrained_state(), list(self.network.patch_embed.grid_size)
        places = resample_abs_pos_embed(state["pos_embed"], grid, num_prefix_tokens=0)
        return state | {"pos_embed": places}


class DinoV2(_Dino):
    """One token for each 14 px patch, in reading order.

    A crop gets its `aspect` back, and a long one is cut into tiles that are nearly square.
    """

    def __init__(self, shape: Shape, aspect: float = 1) -> None:
        super().__init__(shape)
        across, length = SIZE // _PATCH, max(aspect, 1 / aspect)
        self._tiles, self._is_tall = round(length), aspect < 1
        along, order = round(across * length / self._tiles), -1 if self._is_tall else 1
        self._tile = (across, along)[::order]
        self.grid = rows, columns = (across, along * self._tiles)[::order]
        self.view_shape = (rows * columns, 384)
        self.side = SIZE if rows == columns else (rows * _PATCH, columns * _PATCH)
        pixels = [patches * _PATCH for patches in self._tile]
        self.network = _timm(DINOV2, img_size=pixels, weight_init="skip")

    def encode(self, images: Tensor) -> Tensor:
        axis = 1 if self._is_tall else 2
        tiles = torch.stack(images.chunk(self._tiles, axis + 1), 1).flatten(0, 1)
        tokens = self.network.forward_features(tiles)[:, self.network.num_prefix_tokens :]
        grids = tokens.reshape(-1, self._tiles, *self._tile, tokens.shape[-1]).unbind(1)
        return torch.cat(grids, axis).flatten(1, 2)


class Pooled(Backbone):
    """A vector for each crop: of several layers, the whole, the centre and the strongest place.

    With a reference, it has the centre and the places that differ from the reference instead.
    """

    side: int
    width: int
    """The channels of those layers together."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.side = min(max(round(shape.size / _PATCH) * _PATCH, _SMALLEST_SIDE), SIZE)

    @property
    def output_shape(self) -> tuple[int, ...]:
        pools = 3 if self._crop_shape.reference is None else 2
        return (pools * self.width * len(self._crop_shape.views),)

    def _encode_views(self, views: list[Tensor], images: Tensor) -> list[Tensor]:
        has_reference = self._crop_shape.reference is not None
        differences = difference(images, self._crop_shape) if has_reference else None
        return [self.encode(view, differences) for view in views]

    def encode(self, images: Tensor, differences: Tensor | None = None) -> Tensor:
        parts = []
        for maps, whole in self.layers(images):
            side = int(maps.shape[-1])
            middle = slice(max(side // 2 - 1, 0), side // 2 + 1 + side % 2)
            centre = maps[..., middle, middle].float().mean((2, 3))
            if differences is None:
                parts += [whole, centre, maps.amax((2, 3))]
            else:
                parts += [centre, (maps * change_weights(differences, side)).sum((2, 3))]
        return torch.cat([part.float() for part in parts], 1)

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each one's maps, and its summary of the whole image."""
        found = self.network.forward_intermediates(images, indices=3, intermediates_only=True)
        return [(maps, maps.float().mean((2, 3))) for maps in found]


class PooledDinoV2(Pooled, _Dino):
    width = 3 * 384

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.network = _timm(DINOV2, img_size=self.side, weight_init="skip")

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        found = self.network.forward_intermediates(
            images, [7, 9, 11], return_prefix_tokens=True, norm=True, intermediates_only=True
        )
        return [(maps, tokens[:, 0]) for maps, tokens in found]


class PooledResNet18(Pooled):
    weights = RESNET18
    width = 128 + 256 + 512

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.network = _timm(RESNET18)


class PooledAtto(Pooled):
    weights = CONVNEXT_ATTO
    width = 160 + 320

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.side, self.network = 96 if shape.size <= 96 else 128, _timm(CONVNEXT_ATTO)

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        found = self.network.forward_intermediates(images, indices=2, intermediates_only=True)
        return [(maps, maps.float().mean((2, 3))) for maps in found]


class PooledTimm(Pooled):
    """Any of timm's networks, which a subclass names as `weights`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.network = _timm(self.weights).eval()
        facts = self.network.pretrained_cfg
        is_fixed = facts.get("fixed_input_size") or hasattr(self.network, "patch_embed")
        self.side = facts["input_size"][-1] if is_fixed else 32 * math.ceil(self.side / 32)
        self.mean.copy_(torch.tensor(facts["mean"]).view(-1, 1, 1))
        self.deviation.copy_(torch.tensor(facts["std"]).view(-1, 1, 1))
        with torch.no_grad():
            layers = self.layers(torch.zeros(1, 3, self.side, self.side))
        self.width = sum(maps.shape[1] for maps, _ in layers)

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        if hasattr(self.network, "forward_intermediates"):
            return super().layers(images)
        whole = self.network.forward_head(self.network.forward_features(images), pre_logits=True)
        return [(whole[..., None, None], whole)]

    def _pretrained_state(self) -> dict[str, Tensor]:
        """Through timm, which converts some checkpoints as it loads them."""
        file = weights_file(self.weights)
        try:
            loaded = _timm(
                self.weights, pretrained=True, pretrained_cfg_overlay={"file": str(file)}
            )
        except Exception as error:  # timm passes on whatever its readers raise
            raise UserError(
                f"{file} does not hold the weights of {self.weights}: {error}"
            ) from error
        return dict(loaded.state_dict())


class RandomFilters(Pooled):
    """Three layers of fixed random filters. They need no download, and show what a crop holds."""

    width = 32 + 64 + 128
    is_loaded = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.side, self.filters, stream = 64, nn.ParameterList(), random_stream(0)
        for inputs, outputs in ((3, 16), (32, 32), (64, 64)):
            drawn = torch.randn(outputs, inputs, 4, 4, generator=stream) / (16 * inputs) ** 0.5
            # Without most of their mean, they answer to edges more than to brightness.
            self.filters.append(drawn - 0.8 * drawn.mean((2, 3), keepdim=True))

    @classmethod
    def weights_digest(cls) -> str:
        return "random"

    def layers(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        found = []
        for filters in self.filters:
            answers = nn.functional.conv2d(images, filters, stride=2, padding=1)
            images = torch.cat([answers, -answers], 1).relu()
            found.append((images, images.float().mean((2, 3))))
        return found
