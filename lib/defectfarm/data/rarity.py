"""Which real images a rare-defect experiment may learn from."""

from dataclasses import dataclass

import numpy as np

from defectfarm.data.datasets import Dataset, Rows


@dataclass(frozen=True)
class Draw:
    """Rows of the train split only."""

    good: Rows
    defective: Rows

    @property
    def rows(self) -> Rows:
        return np.concatenate([self.good, self.defective])


def good_and_defective(dataset: Dataset, split: str, good: str) -> tuple[Rows, Rows]:
    rows = dataset.labelled(split)
    is_good = dataset.table.label.to_numpy()[rows] == good
    return rows[is_good], rows[~is_good]


def draw(dataset: Dataset, good: str, good_images: int, defects: int | None, seed: int) -> Draw:
    """The same for every job with these settings, so one job's generator suits another's seed."""
    rng = np.random.default_rng(seed)
    good_rows, defective = map(rng.permutation, good_and_defective(dataset, "train", good))
    return Draw(good_rows[:good_images], defective[:defects])
