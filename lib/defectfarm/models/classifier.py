"""The one interface of every model: 8-bit crops in, a score for each class out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from defectfarm.data.store.datasets import Rows
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.backbones import Backbone
from defectfarm.settings import Settings
from defectfarm.training.config import ModelConfig
from defectfarm.training.context import StateDict, TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.devices import FloatPrecision, mixed_precision
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.training.tensors import as_images, flattened

_NEVER = -1e4
_THUMBNAIL = 8
_PIXELS_A_BATCH = 2**18


class Classifier(nn.Module):
    """A model defines `logits` and `learn`, and names its settings as `Config`."""

    Config: ClassVar[type[Settings]] = ModelConfig
    smallest_size = 1
    usual_size = 64
    data_parallel = False
    seen: Tensor

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__()
        self.shape, self.config = shape, config
        self.register_buffer("seen", torch.zeros(shape.classes, dtype=torch.bool))

    @classmethod
    def check(cls, name: str, size: int) -> None:
        """Refuses what cannot work, before a run starts."""
        if size < cls.smallest_size:
            raise UserError(f"size is {size}, and {name} needs {cls.smallest_size} or more.")

    @property
    def precision(self) -> FloatPrecision:
        """That of its training."""
        return getattr(self.config, "precision", "float32")

    def class_weights(self, inputs: FitInputs) -> Tensor:
        return inputs.class_weights(
            self.shape.classes, getattr(self.config, "class_weights", False)
        )

    def images(self, pixels: Tensor) -> Tensor:
        """8-bit crops as it takes them: images × channels × height × width, from 0 to 1."""
        return as_images(pixels)

    def logits(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.of_seen_classes(self.logits(images))

    def of_seen_classes(self, logits: Tensor) -> Tensor:
        """A class that was never labelled is never the answer."""
        return logits.float().masked_fill(~self.seen, _NEVER)

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        """What the exported model returns. A model may add its `embedding`."""
        return {"logits": self(images)}

    def load_pretrained(self) -> None:
        """Fills the submodule `backbone`, in a model that has one."""

    def fit(self, inputs: FitInputs, context: TrainContext) -> None:
        self.seen.copy_(self.class_weights(inputs) > 0)
        self.learn(inputs, context)

    def fit_with_checkpoints(self, inputs: FitInputs, context: TrainContext) -> None:
        """For a model that is trained once. It goes on from the context's checkpoint, if any."""
        if saved := context.restore():
            self.load_training_state(saved)

        def on_progress(done: int, total: int) -> None:
            inputs.on_progress(done, total)
            context.save_if_due(self.training_state)

        self.fit(replace(inputs, on_progress=on_progress), context)

    def outcome(self, name: str) -> tuple[str, "Classifier", str]:
        """What is stored for the model `name`: a name, a classifier and, if it chose, why."""
        return name, self, ""

    def predict(self, crops: Crops, rows: Rows, precision: FloatPrecision = "float32") -> Floats:
        """Logits for `rows`. Scores are taken in float32, as the served model computes them."""
        return self._collect(crops, rows, precision, ["logits"])[0]

    def examine(self, crops: Crops, rows: Rows, precision: FloatPrecision) -> tuple[Floats, Floats]:
        """Logits and embeddings. A model without an embedding gives small copies of the crops."""
        logits, embeddings = self._collect(crops, rows, precision, ["logits", "embedding"])
        return logits, embeddings

    @torch.no_grad()
    def _collect(
        self, crops: Crops, rows: Rows, precision: FloatPrecision, names: list[str]
    ) -> list[Floats]:
        if not len(rows):
            return [np.empty((0, self.shape.classes), np.float32) for _ in names]
        found, start = dict[str, Tensor](), 0
        # Filled in place, since many small results would pin the memory between them.
        for outputs in self.eval().output_batches(crops, rows, precision):
            for name in names:
                if name not in found:
                    found[name] = torch.empty(
                        len(rows), outputs[name].shape[1], device=crops.device
                    )
                found[name][start : start + len(outputs[name])] = outputs[name]
            start += len(outputs["logits"])
        return [found[name].cpu().numpy() for name in names]

    def output_batches(
        self, crops: Crops, rows: Rows, precision: FloatPrecision
    ) -> Iterator[dict[str, Tensor]]:
        # Small batches stay in a CPU's cache.
        size = max(8, _PIXELS_A_BATCH // self.shape.size**2)
        size *= 16 if crops.device.type == "cuda" else 1
        for pixels in crops.batches(torch.from_numpy(rows).split(size)):
            with mixed_precision(crops.device, precision):
                outputs = self.outputs(images := self.images(pixels))
            if "embedding" not in outputs:
                outputs["embedding"] = flattened(adaptive_avg_pool2d(images, _THUMBNAIL))
            yield outputs

    def embed_unlabelled(self, crops: Crops, rows: Rows, context: TrainContext) -> Tensor | None:
        """Embeddings before any training, from a model that has them."""
        return None

    def share_out(self, crops: Crops, rows: Rows, context: TrainContext) -> None:
        """Every rank calls this, and computes its share of what the model caches for `rows`."""

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, buffer in self.named_buffers():
            if name in weights:  # such as support vectors, whose number is learnt
                buffer.resize_(weights[name].shape)
        frozen = self._frozen_weights()
        if not frozen.keys() <= weights.keys():
            self.load_pretrained()
        self.load_state_dict(frozen | weights)

    def _frozen_weights(self) -> dict[str, Tensor]:
        """Of a `Backbone` under that name. A user's own layers may have the name, and do learn."""
        return {
            key: tensor
            for name, module in self.named_modules()
            if isinstance(module, Backbone) and name.rpartition(".")[2] == "backbone"
            for key, tensor in module.state_dict(prefix=f"{name}.").items()
        }

    def learnt_weights(self) -> dict[str, Tensor]:
        """Without a frozen backbone, which only a bundle carries."""
        frozen = self._frozen_weights()
        return {name: t for name, t in self.state_dict().items() if name not in frozen}

    def training_state(self) -> StateDict:
        return {"weights": self.learnt_weights()}

    def load_training_state(self, state: StateDict) -> None:
        self.load_weights(state["weights"])
