"""What classifiers answered for one split, and the scores that follow from it."""

from dataclasses import dataclass

import numpy as np

from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.evaluation.intervals import Interval, over_seeds
from defectfarm.evaluation.metrics import Labels, confusion, scores


@dataclass(frozen=True)
class SplitPredictions:
    """What each method finally answered for the labelled images of one split."""

    dataset: Dataset
    split: str
    predictions: dict[str, Labels]
    """By method: seeds × images."""

    @property
    def rows(self) -> Rows:
        return self.dataset.labelled(self.split)

    @property
    def truth(self) -> Labels:
        return self.dataset.labels[self.rows]

    @property
    def classes(self) -> list[str]:
        return self.dataset.record.classes

    def scores(self, method: str) -> dict[str, Interval]:
        seeds = [
            scores(self.truth, predicted, len(self.classes))
            for predicted in self.predictions[method]
        ]
        return {name: over_seeds([seed[name] for seed in seeds]) for name in seeds[0]}

    def confusions(self, method: str) -> Labels:
        return np.stack(
            [confusion(self.truth, g, len(self.classes)) for g in self.predictions[method]]
        )
