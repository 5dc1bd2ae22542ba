"""Learning curves: their area, and the labels that they take to reach a score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from defectfarm.evaluation.intervals import Interval, group_weights, paired_difference
from defectfarm.evaluation.metrics import Floats, Labels, Measure, class_counts, scores_from_counts


@dataclass(frozen=True)
class Guesses:
    """One seed's answers for the same images, round by round."""

    labels: Labels
    guesses: Labels
    """Rounds × images."""


def area(labels: Labels, scores: Floats, limit: float) -> Floats:
    """The mean height of the curve up to `limit` labels. Rounds are the first axis of `scores`."""
    grid = np.append(labels[labels < limit], limit)
    # Interpolating and integrating are both linear, so each round has one weight.
    shares = np.stack([np.interp(grid, labels, one) for one in np.eye(len(labels))])
    weights = np.trapezoid(shares, grid) / np.ptp(grid) if len(grid) > 1 else shares[:, 0]
    return np.asarray(np.tensordot(weights, scores, 1))


def labels_to_reach(labels: Labels, scores: Floats, target: float) -> int | None:
    reached = np.flatnonzero(scores >= target - 1e-9)
    return int(labels[reached[0]]) if len(reached) else None


def common_grid(curves: Sequence[Labels]) -> Labels:
    """The label counts at which any seed was scored, as far as every seed got."""
    counts = np.unique(np.concatenate(curves))
    return counts[counts <= int(min(labels[-1] for labels in curves))]


def compare_areas(
    first: Sequence[Guesses],
    second: Sequence[Guesses],
    truth: Labels,
    groups: Labels,
    classes: int,
    measure: Measure,
) -> Interval:
    """How much higher the first arm's curve lies, over the labels that both arms bought."""
    groups = np.unique(groups, return_inverse=True)[1]
    weights = group_weights(int(groups.max()) + 1)
    limit = min(seed.labels[-1] for seed in (*first, *second))

    def resampled(guess: Labels) -> Floats:
        counts = np.tensordot(weights, class_counts(truth, guess, groups, classes), 1)
        return scores_from_counts(counts)[measure]

    def areas(seeds: Sequence[Guesses]) -> Floats:
        return np.stack(
            [area(seed.labels, np.stack([*map(resampled, seed.guesses)]), limit) for seed in seeds]
        )

    return paired_difference(areas(first), areas(second), weights.shape[1])


def elbow(places: Floats, scores: Floats) -> float:
    """Where the curve, up to its highest point, rises furthest above its chord."""
    places, scores = places[: scores.argmax() + 1], scores[: scores.argmax() + 1]
    above = scores - np.interp(places, places[[0, -1]], scores[[0, -1]])
    return float(places[above.argmax()] if above.max() > 0 else places[-1])
