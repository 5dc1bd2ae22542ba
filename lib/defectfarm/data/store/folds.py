"""Cross-validation over the train and validation splits. The test split stays sealed."""

import numpy as np
from numpy.typing import NDArray

from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.store.splits import deal
from defectfarm.errors import UserError

SEALED = "sealed"
_GOOD_HELD_OUT = 0.25


def fold_numbers(dataset: Dataset, folds: int, seed: int) -> NDArray[np.int64]:
    """Each row's fold, or -1 outside the folds. No block is divided."""
    blocks = dataset.table.block.to_numpy()
    usable = (dataset.table.split != "test").to_numpy() & (dataset.labels >= 0)
    counts = np.zeros((blocks.max() + 1, len(dataset.record.classes)))
    np.add.at(counts, (blocks[usable], dataset.labels[usable]), 1)
    part = np.full(len(counts), -1)
    deal(counts[:, counts.any(0)], part, np.full(folds, 1 / folds), seed)
    if len(set(part) - {-1}) < folds:
        raise UserError(f"{dataset.title} has too few wafers or groups for {folds} folds.")
    return np.asarray(np.where(usable, part[blocks], -1))


def rare_defect_fold(
    dataset: Dataset, good: str, fold: int | None, folds: int, seed: int
) -> Dataset:
    """The fold, if any, is the test split. The threshold's images cost few defects."""
    numbers, table = fold_numbers(dataset, folds, seed), dataset.table
    rest = table[(numbers >= 0) & (numbers != fold)]
    by_block = (rest.label == good).groupby(rest.block).agg(["sum", "size"])
    by_block = by_block.sample(frac=1, random_state=seed)
    good_counts = by_block["sum"].iloc[
        np.argsort(by_block["size"] - by_block["sum"], kind="stable")
    ]
    held = good_counts.index[
        good_counts.cumsum() - good_counts < _GOOD_HELD_OUT * good_counts.sum()
    ]
    conditions = [numbers < 0, numbers == fold, table.block.isin(held)]
    return dataset.with_splits(np.select(conditions, [SEALED, "test", "validation"], "train"))


def good_and_defective(dataset: Dataset, split: str, good: str) -> tuple[Rows, Rows]:
    rows = dataset.labelled(split)
    is_good = dataset.table.label.to_numpy()[rows] == good
    return rows[is_good], rows[~is_good]
