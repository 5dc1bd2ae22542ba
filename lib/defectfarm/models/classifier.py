"""The one interface of every model: 8-bit crops in, a score for each class out."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from defectfarm.data.datasets import Rows
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Floats
from defectfarm.models.devices import Precision, mixed_precision
from defectfarm.models.lesson import Lesson
from defectfarm.models.tensors import as_images, flattened
from defectfarm.models.worker import State, Worker

BACKBONE = "backbone."
_NEVER = -1e4
_THUMBNAIL = 8
_PIXELS_A_BATCH = 2**18


@dataclass(frozen=True)
class Shape:
    channels: int
    size: int
    classes: int

    @classmethod
    def of(cls, preprocessing: Preprocessing, classes: list[str]) -> "Shape":
        return cls(preprocessing.channels, preprocessing.size, len(classes))


class Classifier(nn.Module):
    """A model defines `logits` and `learn`."""

    smallest_size = 1
    usual_size = 64
    data_parallel = False
    seen: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("seen", torch.zeros(shape.classes, dtype=torch.bool))

    @classmethod
    def check_size(cls, name: str, size: int) -> None:
        if size < cls.smallest_size:
            raise UserError(f"size is {size}, and {name} needs {cls.smallest_size} or more.")

    def images(self, pixels: Tensor) -> Tensor:
        """8-bit crops as it takes them: images × channels × height × width, from 0 to 1."""
        return as_images(pixels)

    def logits(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.of_seen_classes(self.logits(images))

    def of_seen_classes(self, logits: Tensor) -> Tensor:
        """A class that was never labelled is never the answer."""
        return logits.float().masked_fill(~self.seen, _NEVER)

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        """What the exported model returns."""
        return {"logits": self(images)}

    def load_pretrained(self) -> None:
        """Fills the submodule `backbone`, in a model that has one."""

    def fit(self, lesson: Lesson, worker: Worker) -> None:
        self.seen.copy_(lesson.class_weights(self.shape.classes) > 0)
        self.learn(lesson, worker)

    def fit_with_checkpoints(self, lesson: Lesson, worker: Worker) -> None:
        """For a model that is trained once. It goes on from the worker's checkpoint, if any."""
        if saved := worker.restore():
            self.load_training_state(saved)

        def on_progress(done: int, total: int) -> None:
            lesson.on_progress(done, total)
            worker.save_if_due(self.training_state)

        self.fit(replace(lesson, on_progress=on_progress), worker)

    def outcome(self, name: str) -> tuple[str, "Classifier", str]:
        """What is stored for the model `name`: a name, a classifier and, if it chose, why."""
        return name, self, ""

    def predict(self, pixels: Tensor, rows: Rows, precision: Precision = "float32") -> Floats:
        """Logits for `rows`. Scores are taken in float32, as the served model computes them."""
        return self.examine(pixels, rows, precision)[0]

    @torch.no_grad()
    def examine(self, pixels: Tensor, rows: Rows, precision: Precision) -> tuple[Floats, Floats]:
        """Logits and embeddings. A model without an embedding gives small copies of the crops."""
        if not len(rows):
            return np.empty((0, self.shape.classes), np.float32), np.empty((0, 0), np.float32)
        parts = self.eval()._examine(pixels, rows, precision)
        logits, embeddings = (
            torch.cat([part[name] for part in parts]).float().cpu().numpy()
            for name in ("logits", "embedding")
        )
        return logits, embeddings

    def _examine(self, pixels: Tensor, rows: Rows, precision: Precision) -> list[dict[str, Tensor]]:
        # Small batches stay in a CPU's cache.
        batch = max(8, _PIXELS_A_BATCH // self.shape.size**2) * (16 if pixels.is_cuda else 1)
        found = []
        for part in torch.from_numpy(rows).to(pixels.device).split(batch):
            with mixed_precision(pixels.device, precision):
                outputs = self.outputs(images := self.images(pixels.index_select(0, part)))
            if "embedding" not in outputs:
                outputs["embedding"] = flattened(adaptive_avg_pool2d(images, _THUMBNAIL))
            found.append(outputs)
        return found

    def describe_unlabelled(self, pixels: Tensor, rows: Rows, worker: Worker) -> Tensor | None:
        """Embeddings before any training, from a model that has them."""
        return None

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, buffer in self.named_buffers():
            if name in weights:  # such as support vectors, whose number is learnt
                buffer.resize_(weights[name].shape)
        backbone = {name: t for name, t in self.state_dict().items() if name.startswith(BACKBONE)}
        if not backbone.keys() <= weights.keys():
            self.load_pretrained()
        self.load_state_dict(backbone | weights)

    def learnt_weights(self) -> dict[str, Tensor]:
        """Without a frozen backbone, which only a bundle carries."""
        return {name: t for name, t in self.state_dict().items() if not name.startswith(BACKBONE)}

    def training_state(self) -> State:
        return {"weights": self.learnt_weights()}

    def load_training_state(self, state: State) -> None:
        self.load_weights(state["weights"])
