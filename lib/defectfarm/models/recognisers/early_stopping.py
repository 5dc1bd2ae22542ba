"""Training as Alam and Kehtarnavaz do it: Adam, for as many epochs as held-out images approve."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from defectfarm.models.classifier import Lesson
from defectfarm.models.worker import Worker, random_stream

_PATIENCE = 5
_LEAST_GAIN = 0.01


def fit_until_stale(
    network: nn.Module,
    losses: Callable[[Tensor, Tensor], Tensor],
    most_epochs: int,
    lesson: Lesson,
    worker: Worker,
) -> None:
    """`losses` maps rows of the lesson and their labels to one loss each.

    A tenth of the lesson's own images is held out, so that stopping costs no further label.
    """
    training, device = lesson.training, worker.device
    rows, labels = (torch.from_numpy(part).to(device) for part in (lesson.rows, lesson.labels))
    held = torch.from_numpy(_held_out(lesson))
    taught = (~held).nonzero()[:, 0]
    judged = held.nonzero()[:, 0] if held.any() else taught
    weights = lesson.class_weights(2).to(device)[labels]
    batch_size = training.batch_size or 32
    optimiser = torch.optim.AdamW(
        network.parameters(),
        training.learning_rate or 1e-3,
        weight_decay=training.weight_decay or 0,
        fused=True,
    )

    def total(batch: Tensor) -> Tensor:
        return losses(rows[batch], labels[batch]) @ weights[batch]

    best, best_epoch, best_state = float("inf"), 0, copy.deepcopy(network.state_dict())
    for epoch in range(training.epochs or most_epochs):
        worker.progress(f"epoch {epoch + 1}")
        order = torch.randperm(len(taught), generator=random_stream(lesson.seed, epoch))
        for batch in taught[order].split(batch_size):
            optimiser.zero_grad()
            (total(batch) / batch_size).backward()
            optimiser.step()
        with torch.no_grad():
            loss = sum(float(total(batch)) for batch in judged.split(batch_size))
        if loss < best * (1 - _LEAST_GAIN):
            best, best_epoch, best_state = loss, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= _PATIENCE:
            break
    network.load_state_dict(best_state)


def _held_out(lesson: Lesson) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """Repeats of an image stay on one side."""
    rng = np.random.default_rng(lesson.seed)
    by_class = (np.unique(lesson.rows[lesson.labels == label]) for label in (0, 1))
    return np.isin(lesson.rows, np.concatenate([rng.permutation(rows)[4::10] for rows in by_class]))
