"""The learning curves of a simulation, and the verdict that they support."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from defectfarm.evaluation.curves import common_grid, labels_to_reach
from defectfarm.evaluation.intervals import Interval, over_seeds
from defectfarm.evaluation.metrics import Labels
from defectfarm.reports.classification import MEASURE_NAMES
from defectfarm.reports.page import Section, Table, percent
from defectfarm.reports.plots import drawing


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


def labels_sentence(curves: dict[str, MeanCurve], target: float, measure: str) -> str:
    needs = [
        f"{arm} needed {needed:,} labels"
        if (needed := curve.labels_for(target))
        else f"{arm} did not get there with {curve.labels[-1]:,}"
        for arm, curve in curves.items()
        if len(curve.labels) > 1 or len(curves) == 1
    ]
    return f"To reach {percent(target)} {MEASURE_NAMES[measure]}, {'; '.join(needs)}."


def stop_sentence(arm: str, rounds: pd.DataFrame) -> str:
    stops = rounds[rounds.stop].drop_duplicates("seed")
    if stops.empty:
        return f"By the stop rule, labels were still paying when {arm} ended."
    return (
        f"By the stop rule, {arm} could end at {stops.labels.mean():,.0f} labels with "
        f"{percent(stops.accuracy.mean())} accuracy "
        f"({len(stops)} of {rounds.seed.nunique()} seeds)."
    )


def curves_section(rounds: pd.DataFrame, split: str, measure: str) -> Section:
    caption = f"Scores on the {split} split: the mean over seeds and its 95% interval."
    with drawing(caption, columns=len(MEASURE_NAMES)) as figure:
        for axes, (key, name) in zip(figure.axes, MEASURE_NAMES.items(), strict=True):
            for number, (arm, curve) in enumerate(mean_curves(rounds, key).items()):
                means, colour = [score.mean for score in curve.scores], f"C{number}"
                if len(means) == 1:
                    label = f"{arm} ({curve.labels[0]:,} labels)"
                    axes.axhline(means[0], color=colour, linestyle="--", label=label)
                    continue
                axes.plot(curve.labels, means, color=colour, label=arm, marker=".", markersize=4)
                if curve.scores[0].low is not None:
                    low, high = np.clip([(s.low or 0, s.high or 0) for s in curve.scores], 0, 1).T
                    axes.fill_between(curve.labels, low, high, color=colour, alpha=0.13, lw=0)
            axes.set(xlabel="labels", title=name, ylim=(max(0, rounds[key].min() - 0.05), None))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.25)
        figure.legend()
    return Section("Learning curves", [figure.picture, _labels_table(rounds, measure)])


def _labels_table(rounds: pd.DataFrame, measure: str) -> Table:
    curves = mean_curves(rounds, measure)
    best = max(score.mean for curve in curves.values() for score in curve.scores)
    targets = sorted({np.floor(100 * best * share) / 100 for share in (0.8, 0.9, 0.95, 0.98, 1)})
    rows = [
        [arm, *(f"{n:,}" if (n := curve.labels_for(target)) else "–" for target in targets)]
        for arm, curve in curves.items()
    ]
    caption = f"Labels needed to reach each {MEASURE_NAMES[measure]}"
    return Table(["Arm", *(f"{target:.0%}" for target in targets)], rows, caption)
