"""The one interface of every model: 8-bit crops in, a score for each class out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from defectfarm.data.datasets import Rows
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import Floats, Labels
from defectfarm.models.worker import Precision, State, Worker, mixed_precision
from defectfarm.settings import Settings

BACKBONE = "backbone."
_NEVER = -1e4
_THUMBNAIL = 8
_PIXELS_A_BATCH = 2**18


class Style(Settings):
    """What holds for every network that a job trains."""

    turns: bool = True
    """Whether augmentation flips and turns images. Turn off if direction tells classes apart."""
    precision: Precision = "auto"
    """`auto` trains in bfloat16 on hardware that has it."""


class Training(Style):
    epochs: int | None = Field(None, ge=1)
    """Passes over the labelled images, in each round when simulating. Unset, the model decides."""
    batch_size: int | None = Field(None, ge=2)
    """Images a step, over all workers. Unset, 32 or 16 a worker, whichever is more."""
    learning_rate: float | None = Field(None, gt=0)
    """Unset, the model decides."""
    weight_decay: float | None = Field(None, ge=0)
    """Unset, the model decides."""
    augment: bool = True
    """Whether `compact` augments its images. In `compare`, the augmentation decides."""
    class_weights: bool = True
    """Whether rare classes count for more in the loss."""
    use_pool: bool = True
    """Whether `compact` also learns from the train split's images that have no label."""
    svm_c: float = Field(100, gt=0)
    """The SVM's penalty for errors."""


@dataclass(frozen=True)
class Shape:
    channels: int
    size: int
    classes: int

    @classmethod
    def of(cls, preprocessing: Preprocessing, classes: list[str]) -> "Shape":
        return cls(preprocessing.channels, preprocessing.size, len(classes))


@dataclass(frozen=True)
class Lesson:
    """One call of `fit`."""

    pixels: Tensor
    """Every crop of the data set, on the worker's device. Only `rows` are read."""
    rows: Rows
    labels: Labels
    """One for each of `rows`."""
    training: Training = Training()
    seed: int = 0
    round: int | None = None
    """Which round of active learning this is. None when the model is trained once."""
    on_progress: Callable[[int, int], None] = lambda done, total: None
    """Called with the steps so far, at points from which `training_state` can resume."""
    unlabelled: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    """More rows that may be read."""

    def class_weights(self, classes: int) -> Tensor:
        """Inverse frequency, and zero for a class without labels."""
        counts = torch.bincount(torch.from_numpy(self.labels), minlength=classes).float()
        weights = counts.sum() / counts.count_nonzero() / counts
        return (weights if self.training.class_weights else torch.ones(classes)).where(
            counts > 0, 0
        )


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

    def logits(self, images: Tensor) -> Tensor:
        """Of images × channels × height × width, from 0 to 1."""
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
                outputs = self.outputs(images := as_images(pixels[part]))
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


def as_images(pixels: Tensor) -> Tensor:
    """Channels stay last in memory, which convolutions prefer."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def as_pixels(images: Tensor) -> Tensor:
    return (images.permute(0, 2, 3, 1) * 255).round().clamp(0, 255).byte()


def resized(images: Tensor, size: int) -> Tensor:
    if images.shape[-1] == size:
        return images
    shrinks = images.shape[-1] > size
    return interpolate(images, (size, size), mode="bilinear", antialias=shrinks)


def flattened(images: Tensor) -> Tensor:
    """One row of pixels an image, centred on grey."""
    return images.permute(0, 2, 3, 1).flatten(1) - 0.5
