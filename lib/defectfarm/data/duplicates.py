"""Finds frames that are one picture saved twice: in another format, compressed or rescaled."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from defectfarm.data.scanning import THUMBNAIL_SIDE

_CLOSE = 1.5
"""Root mean square difference of two thumbnails, in grey levels."""
_LARGEST_STEP = 6
_NEIGHBOURS = 8
_STANDS_OUT = 3
_DIMENSIONS = 8
_ROWS_AT_ONCE = 4096


def near_duplicates(thumbnails: Iterable[bytes]) -> NDArray[np.int64]:
    """Pairs of places in `thumbnails`.

    Good dies all look alike, so a pair counts only if it is much closer than its other neighbours.
    """
    cells = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE**2)
    if len(cells) < 2:
        return np.empty((0, 2), np.int64)
    axes = np.random.default_rng(0).standard_normal((cells.shape[1], _DIMENSIONS), np.float32)
    axes /= np.sqrt(axes.size)  # distances are then about the root mean square difference
    parts = np.array_split(np.arange(len(cells)), 1 + len(cells) // _ROWS_AT_ONCE)
    tree = KDTree(np.concatenate([cells[part] @ axes for part in parts]))
    pairs = []
    for part in parts:
        # Most frames have no close neighbour, which a narrow search shows quickly.
        nearest = tree.query(tree.data[part], [2], 1, distance_upper_bound=2 * _CLOSE, workers=-1)[
            0
        ]
        rows = part[np.isfinite(nearest[:, 0])]
        reach = 2 * _CLOSE * _STANDS_OUT
        others = tree.query(
            tree.data[rows], _NEIGHBOURS, 1, distance_upper_bound=reach, workers=-1
        )[1]
        steps = np.abs(cells[others % len(cells)].astype(np.int16) - cells[rows, None])
        distance = np.sqrt(np.square(steps, dtype=np.float32).mean(2))
        distance[others == len(cells)] = np.inf
        same = (distance <= _CLOSE) & (steps.max(2) <= _LARGEST_STEP) & (others != rows[:, None])
        same &= _STANDS_OUT * distance < distance.max(1, keepdims=True)
        same &= cells[rows].std(1, keepdims=True) > 2 * distance  # blank frames match by chance
        pairs.append(np.column_stack([rows[same.nonzero()[0]], others[same]]))
    return np.unique(np.sort(np.concatenate(pairs), 1), axis=0)
