"""How long and how fast a kind of network learns."""

import math
from dataclasses import dataclass

from defectfarm.models.lesson import Lesson

WARM_UP = 0.15
_FIRST_ROUNDS = 4


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of Koutroulis et al. (2020)."""

    epochs: int = 10
    fewest_steps: int = 1
    round_steps: int | None = None
    """The length of a round of active learning, in place of `epochs`."""
    learning_rate: float = 1e-3
    weight_decay: float = 0
    one_cycle: bool = False
    augmented: bool = False
    label_smoothing: float = 0
    balance: float = 1
    """Class weights are inverse frequency to this power."""
    consistency: bool = False
    """Sohn et al. (2020): a confident answer to an unlabelled crop teaches its augmented copy."""

    def uses_pool(self, lesson: Lesson) -> bool:
        """A pool that is smaller than the labelled set would be seen too often for its worth."""
        is_wanted = self.consistency and lesson.training.use_pool and lesson.training.augment
        return is_wanted and len(lesson.unlabelled) >= len(lesson.rows)

    def steps(self, lesson: Lesson, batch_size: int) -> int:
        an_epoch = math.ceil(len(lesson.rows) / batch_size)
        if lesson.training.epochs:
            return lesson.training.epochs * an_epoch
        if lesson.round is not None and self.round_steps:
            starts_on_pool = not lesson.round and self.uses_pool(lesson)
            # Large labelled sets still get a few passes.
            return max(self.round_steps * (_FIRST_ROUNDS if starts_on_pool else 1), 6 * an_epoch)
        return max(self.fewest_steps, self.epochs * an_epoch)

    def rate(self, progress: float) -> float:
        cycle = min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        return self.learning_rate * (cycle if self.one_cycle else 1)
