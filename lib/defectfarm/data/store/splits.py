"""Train, validation and test splits that never divide a wafer, a group or a frame."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from defectfarm.data.defects import wafer_keys

SHARES = {"train": 0.6, "validation": 0.2, "test": 0.2}


def tie_names(table: pd.DataFrame, by_lot: bool) -> dict[str, pd.Series]:
    """Rows that share a name of any kind belong together. A blank ties nothing."""
    names = {"wafer": wafer_keys(table), "group": table.group, "frame": table.frame}
    return names | ({"lot": table.lot} if by_lot else {})


def blocks(table: pd.DataFrame, by_lot: bool = False) -> NDArray[np.int64]:
    """A number for each row, shared by all rows that a wafer, group or frame ties together."""
    ties = tie_names(table, by_lot).values()
    rows = pd.Series(np.arange(len(table)), table.index)
    first = [rows.groupby(key).transform("first").where(key != "", rows) for key in ties]
    return joined(np.column_stack([np.tile(rows, len(ties)), np.concatenate(first)]), len(table))


def joined(pairs: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """A number for each of `count` things, shared by those that a chain of pairs links."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and only importing needs it

    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)


def assign_splits(table: pd.DataFrame, seed: int = 0) -> pd.Series:
    """Keeps the splits that are given and deals out the other blocks, rare classes first."""
    names, shares = list(SHARES), np.array(list(SHARES.values()))
    split = np.full(table.block.max() + 1, -1)
    given = table[table.split != ""]
    split[given.block] = given.split.map(names.index).astype(int)
    labelled = table[table.label != ""]
    if len(labelled):
        counts = np.zeros((len(split), labelled.label.nunique()))
        np.add.at(counts, (labelled.block, pd.factorize(labelled.label, sort=True)[0]), 1)
        deal(counts, split, shares, seed)
    # Blocks without labels are dealt too, since labels may come later.
    if len(waiting := table.block[~table.block.isin(labelled.block)]):
        deal(np.bincount(waiting, minlength=len(split))[:, None].astype(float), split, shares, seed)
    dealt = pd.Series(np.array(names)[split[table.block]], table.index, dtype=str)
    return table.split.where(table.split != "", dealt)


def deal(
    counts: NDArray[np.float64], part: NDArray[np.int64], shares: NDArray[np.float64], seed: int
) -> None:
    """Gives each block whose `part` is -1 to the part that most lacks the block's classes.

    `counts` is blocks × classes. Each class counts equally, however rare.
    """
    portions = counts / counts.sum(0)
    lacking = np.stack([share - portions[part == i].sum(0) for i, share in enumerate(shares)])
    order = np.random.default_rng(seed).permutation(np.flatnonzero((part < 0) & counts.any(1)))
    order = order[np.argsort(-portions[order].max(1), kind="stable")]
    # Relative to its share, so that each part gets some of a rare class; ties go to the first.
    lacking /= shares[:, None]
    for block in order.tolist():
        portion = portions[block]
        part[block] = taker = np.rint(lacking.dot(portion) * 1e12).argmax()
        lacking[taker] -= portion / shares[taker]
