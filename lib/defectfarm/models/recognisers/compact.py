"""Our compact network as a recogniser. It needs no download, and suits small crops."""

from dataclasses import replace

from torch import Tensor

from defectfarm.models.classifier import Shape
from defectfarm.models.compact import Compact
from defectfarm.models.lesson import Lesson
from defectfarm.models.recognisers.base import DEFECTIVE, GOOD, Recogniser
from defectfarm.models.worker import Worker


class CompactRecogniser(Recogniser):
    usual_size = 64
    smallest_size = Compact.smallest_size
    takes_threshold = True
    augments_itself = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.network = Compact(shape)
        # The same number of steps for every augmentation, however many images it adds.
        self.network.recipe = replace(Compact.recipe, epochs=0)

    def score(self, features: Tensor) -> Tensor:
        logits = self.network.logits(features)
        return logits[:, DEFECTIVE] - logits[:, GOOD]

    def learn(self, lesson: Lesson, worker: Worker) -> None:
        self.network.fit_with_checkpoints(lesson, worker)
