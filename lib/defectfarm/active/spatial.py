"""The filter of Koutroulis et al. (2020): keep queries that lie in a cluster on their wafer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from defectfarm.active.candidates import Candidates
from defectfarm.data.defects import inspection_keys
from defectfarm.data.store.datasets import Rows
from defectfarm.evaluation.metrics import Floats
from defectfarm.settings import Settings

Mask = NDArray[np.bool_]


class Filter(Settings):
    scope: Literal["none", "query", "wafer"] = "none"
    """Whose density counts: the queried defects' (as the paper has it), or all on the wafer."""
    eps: float = Field(10, gt=0)
    """DBSCAN's radius, in the unit of the data set's positions."""
    min_points: int = Field(5, ge=1)
    """Defects within the radius that make a cluster's core."""
    margin_weighted: bool = False
    """Counts a defect as 1.5 minus its margin, so that doubtful ones form clusters sooner."""
    refill: bool = True
    """Tops a short batch up from further down the ranking. The paper lets it shrink."""


@dataclass(frozen=True)
class WaferMap:
    wafers: NDArray[np.int64]
    """A number for each row's inspection, or -1 where the wafer or the position is not known."""
    places: Floats

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        keys = inspection_keys(table)
        known = keys.where((keys != "") & table.x.notna())
        return cls(pd.factorize(known)[0], table[["x", "y"]].to_numpy(float))

    def clustered(self, rows: Rows, settings: Filter, weights: Floats | None = None) -> Mask:
        """Which of `rows` lie in a cluster. A defect without a position passes."""
        passes = self.wafers[rows] < 0
        if len(placed := rows[~passes]):
            passes[~passes] = self.clusters(placed, settings, weights) >= 0
        return passes

    def clusters(self, placed: Rows, settings: Filter, weights: Floats | None = None) -> Rows:
        """DBSCAN's number for each one's cluster, or -1."""
        from sklearn.cluster import DBSCAN  # slow to import, and most runs have no filter

        stack = self._stacked(placed, settings.eps)
        scan = DBSCAN(settings.eps, min_samples=settings.min_points, algorithm="kd_tree")
        scan.fit(stack, sample_weight=None if weights is None else weights[placed])
        return np.asarray(scan.labels_)

    def densities(self, eps: float) -> Floats:
        """Defects within `eps` of each, over the median. A defect without a position has 1."""
        from scipy.spatial import KDTree

        found, placed = np.ones(len(self.wafers)), np.flatnonzero(self.wafers >= 0)
        if len(placed):
            stack = self._stacked(placed, eps)
            counts = KDTree(stack).query_ball_point(stack, eps, return_length=True)
            found[placed] = counts / np.median(counts)
        return found

    def _stacked(self, placed: Rows, eps: float) -> Floats:
        """Further apart than `eps`, all wafers are searched in one call and never touch."""
        return np.column_stack([self.places[placed], self.wafers[placed] * 2 * eps])


@dataclass(frozen=True)
class Batch:
    """Kept and refilled rows get labelled. Dropped ones go back to the pool."""

    asked: Rows
    """What the strategy wanted."""
    kept: Rows
    refilled: Rows

    @property
    def rows(self) -> Rows:
        return np.concatenate([self.kept, self.refilled])

    @property
    def dropped(self) -> Rows:
        return np.setdiff1d(self.asked, self.rows)


def filter_queries(
    ranking: Rows, count: int, pool: Candidates, wafers: WaferMap, settings: Filter
) -> Batch:
    """Never empty, so the loop always advances."""
    asked, nothing = ranking[:count], ranking[:0]
    if settings.scope == "none":
        return Batch(asked, asked, nothing)
    clustered = _density_test(pool, wafers, settings)
    kept = asked[clustered(asked)]
    if settings.refill:
        refilled = _further_down(ranking, kept, len(asked) - len(kept), clustered)
    else:
        refilled = nothing if len(kept) else asked
    return Batch(asked, kept, refilled)


def _density_test(pool: Candidates, wafers: WaferMap, settings: Filter) -> Callable[[Rows], Mask]:
    weights = None
    if settings.margin_weighted:
        weights = np.full(len(wafers.wafers), 0.5)  # nothing is doubtful about a labelled defect
        weights[pool.rows] = 1.5 - pool.margins
    if settings.scope == "query":
        return lambda rows: wafers.clustered(rows, settings, weights)
    in_cluster = wafers.clustered(np.arange(len(wafers.wafers)), settings, weights)
    return lambda rows: in_cluster[rows]


def _further_down(
    ranking: Rows, kept: Rows, missing: int, clustered: Callable[[Rows], Mask]
) -> Rows:
    """Looks twice as far each time. Lone defects come in only when no clustered ones are left."""
    window = kept
    passes = np.ones(len(kept), bool)
    while passes.sum() < len(kept) + missing and len(window) < len(ranking):
        window = ranking[: 2 * max(len(window), len(kept) + missing)]
        passes = clustered(window)
    preferred = np.concatenate([window[passes], window[~passes]])
    return preferred[~np.isin(preferred, kept)][:missing]
