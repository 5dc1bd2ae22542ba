"""Finds groups of alike defects in a lot that the held-out defects hardly have.

It is a scan statistic. Around each of the lot's suspects, it counts who the nearest others are.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from defectfarm.evaluation.bounds import LEAST_CORRELATION, usual_size
from defectfarm.evaluation.metrics import Floats, Labels

_SIZES = np.unique(np.geomspace(4, 1000, 21).astype(int))
_TRIES_A_GROUP = 3
"""Groups overlap, so this many tries are counted for each that could stand apart."""
_WORTH_SHOWING = 0.05
_MOST_GROUPS = 5


class Suspects(NamedTuple):
    """The defects that look most like new ones, or a sample of them."""

    points: Floats
    blocks: Labels
    weight: float
    """How many they would be, if the defects were as usual."""


class Group(NamedTuple):
    members: Labels
    chance: float
    """That a usual lot has such a group."""


def groups(lot: Suspects, usual: Suspects) -> list[Group]:
    """The clearest first."""
    correlation, left = _correlation(usual), np.arange(len(lot.points))
    found: list[Group] = []
    while len(left) > _SIZES[0] and len(found) < _MOST_GROUPS:
        rest = Suspects(lot.points[left], lot.blocks[left], lot.weight)
        if (group := _clearest(rest, usual, correlation)) is None:
            break
        found.append(Group(left[group.members], group.chance))
        left = np.delete(left, group.members)
    return found


def _clearest(lot: Suspects, usual: Suspects, correlation: float) -> Group | None:
    """A group on one wafer is worth showing, although its chance may be too high for an alarm."""
    count = len(lot.points)
    nearest = _neighbours(np.vstack([lot.points, usual.points]), count)
    sizes = _SIZES[nearest.shape[1] > _SIZES]
    blocks = np.concatenate([lot.blocks, usual.blocks + lot.blocks.max() + 1])[nearest]
    earlier, is_ours = _earlier_of_the_same(blocks), nearest < count

    def within(values: Floats) -> Floats:
        return np.asarray(values[:, 1:].cumsum(1)[:, sizes - 1])

    ours, theirs = within(is_ours * 1.0), within(~is_ours * 1.0)
    mates = np.maximum(
        within(2.0 * earlier * is_ours) / ours.clip(1),
        within(2.0 * earlier * ~is_ours) / theirs.clip(1),
    )
    # A lot that names no wafers is taken to be as clumped as the held-out defects.
    mates = np.maximum(mates, np.minimum(ours, usual_size(usual.blocks)) - 1)
    share = lot.weight / (lot.weight + usual.weight)
    tries = np.clip(_TRIES_A_GROUP * count / sizes, 1, count) * np.log2(sizes[-1])
    if_independent, chances = (
        tries * betainc(ours.clip(1e-9) / design_effect, theirs / design_effect + 1, share)
        for design_effect in (1, 1 + mates * correlation)
    )
    if if_independent.min() > _WORTH_SHOWING:
        return None
    centre, size = np.unravel_index(if_independent.argmin(), chances.shape)
    members = (ball := nearest[centre, : sizes[size] + 1])[ball < count]
    return Group(members, float(chances[members].min()))


def _neighbours(points: Floats, count: int) -> Labels:
    """Of each of the first `count` points, starting with itself."""
    distances = np.square(points).sum(1) - 2 * points[:count] @ points.T
    distances[np.diag_indices(count)] = -np.inf
    # In a tie, a held-out defect comes first, so that equal images are no group.
    return np.asarray(len(points) - 1 - np.argsort(distances[:, ::-1], 1, kind="stable"))


def _earlier_of_the_same(rows: Labels) -> Labels:
    order = np.argsort(rows, 1, kind="stable")
    starts = np.diff(np.take_along_axis(rows, order, 1), prepend=-1) != 0
    places, found = np.arange(rows.shape[1]), np.empty_like(rows)
    np.put_along_axis(found, order, places - np.maximum.accumulate(places * starts, 1), 1)
    return found


def _correlation(usual: Suspects) -> float:
    """How much more often than by chance a suspect's nearest neighbour is of its own block."""
    mates = np.bincount(usual.blocks)[usual.blocks] - 1
    if not mates.any():
        return LEAST_CORRELATION
    nearest = _neighbours(usual.points, len(mates))[:, 1]
    seen = (usual.blocks[nearest] == usual.blocks)[mates > 0].mean()
    chance = mates[mates > 0].mean() / (len(mates) - 1)
    return float(max((seen - chance) / (1 - chance) if chance < 1 else 1, LEAST_CORRELATION))
