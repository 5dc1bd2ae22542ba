"""Learning curves: their area, and the labels that they take to reach a score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from defectfarm.evaluation.intervals import Interval, group_weights, over_seeds, paired_difference
from defectfarm.evaluation.metrics import Floats, Labels, Measure, class_counts, scores_from_counts


@dataclass(frozen=True)
class CurvePredictions:
    """One seed's answers for the same images, round by round."""

    labels: Labels
    predictions: Labels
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
    first: Sequence[CurvePredictions],
    second: Sequence[CurvePredictions],
    truth: Labels,
    groups: Labels,
    classes: int,
    measure: Measure,
) -> Interval:
    """How much higher the first arm's curve lies, over the labels that both arms bought."""
    groups = np.unique(groups, return_inverse=True)[1]
    weights = group_weights(int(groups.max()) + 1)
    limit = min(seed.labels[-1] for seed in (*first, *second))

    def resampled(predicted: Labels) -> Floats:
        counts = np.tensordot(weights, class_counts(truth, predicted, groups, classes), 1)
        return scores_from_counts(counts)[measure]

    def areas(seeds: Sequence[CurvePredictions]) -> Floats:
        return np.stack(
            [
                area(seed.labels, np.stack([*map(resampled, seed.predictions)]), limit)
                for seed in seeds
            ]
        )

    return paired_difference(areas(first), areas(second), weights.shape[1])


def elbow(places: Floats, scores: Floats) -> float:
    """Where the curve, up to its highest point, rises furthest above its chord."""
    places, scores = places[: scores.argmax() + 1], scores[: scores.argmax() + 1]
    above = scores - np.interp(places, places[[0, -1]], scores[[0, -1]])
    return float(places[above.argmax()] if above.max() > 0 else places[-1])


@dataclass(frozen=True)
class MeanCurve:
    labels: Labels
    scores: list[Interval]

    @classmethod
    def of(cls, rounds: pd.DataFrame, measure: str) -> "MeanCurve":
        """A filter makes seeds buy different counts, so each is interpolated."""
        seeds = [rows for _, rows in rounds.groupby("seed")]
        grid = common_grid([rows.labels.to_numpy() for rows in seeds])
        heights = np.stack([np.interp(grid, rows.labels, rows[measure]) for rows in seeds])
        return cls(grid, [over_seeds(column) for column in heights.T])

    def labels_for(self, target: float) -> int | None:
        return labels_to_reach(self.labels, np.array([s.mean for s in self.scores]), target)


def mean_curves(rounds: pd.DataFrame, measure: str) -> dict[str, MeanCurve]:
    return {arm: MeanCurve.of(rows, measure) for arm, rows in rounds.groupby("arm", sort=False)}
