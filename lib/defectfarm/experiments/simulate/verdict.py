"""What a simulation shows: which arm won, and how many labels each needed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.active.spatial import WaferMap
from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.curves import (
    CurvePredictions,
    MeanCurve,
    area,
    compare_areas,
    mean_curves,
)
from defectfarm.evaluation.intervals import Interval
from defectfarm.evaluation.metrics import Measure
from defectfarm.evaluation.predictions import SplitPredictions
from defectfarm.evaluation.verdicts import MEASURE_NAMES, comparison, percent
from defectfarm.wording import counted


@dataclass(frozen=True)
class SimulationResults:
    dataset: Dataset
    split: str
    measure: Measure
    arms: Mapping[str, dict[str, Any]]
    """Each one's settings."""
    rounds: pd.DataFrame
    predictions: dict[str, list[CurvePredictions]]
    queries: pd.DataFrame
    given_target: float | None
    deciding: pd.DataFrame
    """The rounds on which the best arm is chosen."""

    @cached_property
    def final(self) -> SplitPredictions:
        last = {
            arm: np.stack([s.predictions[-1] for s in seeds])
            for arm, seeds in self.predictions.items()
        }
        return SplitPredictions(self.dataset, self.split, last)

    @cached_property
    def bought(self) -> dict[str, float]:
        return {
            arm: float(np.mean([s.labels[-1] for s in seeds]))
            for arm, seeds in self.predictions.items()
        }

    @cached_property
    def _curves(self) -> dict[str, MeanCurve]:
        return mean_curves(self.rounds, self.measure)

    @cached_property
    def _target(self) -> float:
        """Unless given, the best that random picks reach, or without them the first arm."""
        random = (arm for arm, settings in self.arms.items() if settings["strategy"] == "random")
        reference = self._curves[next(random, next(iter(self._curves)))]
        best = float(np.floor(1000 * max(score.mean for score in reference.scores)) / 1000)
        return self.given_target or best

    @cached_property
    def _contenders(self) -> list[str]:
        """An arm that starts with every label is a ceiling, and no way to save labels."""
        buying = [arm for arm, settings in self.arms.items() if settings["start"] != "all"]
        return buying or list(self.arms)

    @cached_property
    def best(self) -> str:
        """By the area under the curve, over the labels that all of them bought."""
        curves = mean_curves(self.deciding, self.measure)
        limit = min(curves[arm].labels[-1] for arm in self._contenders)

        def height(arm: str) -> float:
            means = np.array([score.mean for score in curves[arm].scores])
            return float(area(curves[arm].labels, means, limit))

        return max(self._contenders, key=height)

    def _pairs(self) -> Iterator[tuple[str, str]]:
        """The best against the others, and each against itself with no filter or random picks."""
        twins = []
        for arm, settings in self.arms.items():
            unfiltered = settings | {"filter": None}
            plain = [unfiltered | {"strategy": "random"}, unfiltered]
            for other, rival in self.arms.items():
                is_twin = rival["filter"]["scope"] == "none" and rival | {"filter": None} in plain
                if is_twin and rival != settings:
                    twins.append((arm, other))
        for other in self._contenders:
            if other != self.best:
                yield (other, self.best) if (other, self.best) in twins else (self.best, other)
        yield from twins

    @cached_property
    def _differences(self) -> dict[tuple[str, str], Interval]:
        final, groups = self.final, self.dataset.table.block.to_numpy()[self.final.rows]
        return {
            (arm, other): compare_areas(
                self.predictions[arm],
                self.predictions[other],
                final.truth,
                groups,
                len(final.classes),
                self.measure,
            )
            for arm, other in dict.fromkeys(self._pairs())
        }

    def verdict(self) -> list[str]:
        lead, name = self.best, MEASURE_NAMES[self.measure]
        final = self.final.scores(lead)
        has_positions = bool((WaferMap.of(self.dataset.table).wafers >= 0).any())
        chosen = (
            f"The best arm is {lead}, by the area under its {name} curve on the "
            f"{self.deciding.split.iloc[0]} split."
        )
        return [
            *[chosen] * (len(self._contenders) > 1),
            f"With {counted(self.bought[lead], 'label')}, {lead} ended at "
            f"{percent(final['accuracy'])} accuracy and {percent(final['macro_f1'])} macro F1 on "
            f"the {self.split} split.",
            labels_sentence(self._curves, self._target, self.measure),
            *(
                comparison(*pair, gap, f"area under the {name} curve")
                for pair, gap in self._differences.items()
            ),
            *(
                filter_sentence(arm, self.queries[self.queries.arm == arm], has_positions)
                for arm, settings in self.arms.items()
                if settings["filter"]["scope"] != "none" and settings["start"] != "all"
            ),
            stop_sentence(lead, self.rounds[self.rounds.arm == lead]),
        ]

    def metrics(self) -> dict[str, Any]:
        arms = {
            arm: {"labels": labels, "labels_to_target": self._curves[arm].labels_for(self._target)}
            | {key: score.mean for key, score in self.final.scores(arm).items()}
            for arm, labels in self.bought.items()
        }
        comparisons = [
            {"arm": arm, "against": other, **vars(gap)}
            for (arm, other), gap in self._differences.items()
        ]
        return {
            "split": self.split,
            "best": self.best,
            "target": self._target,
            "arms": arms,
            "comparisons": comparisons,
        }


def labels_sentence(curves: dict[str, MeanCurve], target: float, measure: str) -> str:
    needs = [
        f"{arm} needed {counted(needed, 'label')}"
        if (needed := curve.labels_for(target))
        else f"{arm} did not get there with {curve.labels[-1]:,}"
        for arm, curve in curves.items()
        if len(curve.labels) > 1 or len(curves) == 1
    ]
    return f"To reach {percent(target)} {MEASURE_NAMES[measure]}, {'; '.join(needs)}."


def stop_sentence(arm: str, rounds: pd.DataFrame) -> str:
    stops = rounds[rounds.stop].drop_duplicates("seed")
    if stops.empty:
        return f"By the stop rule, more labels were still improving the model when {arm} ended."
    return (
        f"By the stop rule, {arm} could end at {stops.labels.mean():,.0f} labels with "
        f"{percent(stops.accuracy.mean())} accuracy "
        f"({len(stops)} of {counted(rounds.seed.nunique(), 'seed')})."
    )


def kept_share(queries: pd.DataFrame) -> float:
    """Of the queries that the strategy wanted, the share that the filter passed."""
    return float(queries.outcome[queries.asked].eq("kept").mean())


def filter_sentence(arm: str, queries: pd.DataFrame, has_positions: bool) -> str:
    if not has_positions:
        return f"The filter of {arm} did nothing: the data set has no positions on wafers."
    if not queries.asked.any():
        return f"The filter of {arm} did nothing: there were no queries."
    share = kept_share(queries)
    if share == 1:
        return f"The filter of {arm} did nothing: it kept every query."
    if not (queries.outcome == "dropped").any():
        return (
            f"The filter of {arm} did nothing: it kept {share:.0%} of the queries, "
            "and the plain ranking was used in its place."
        )
    return f"The filter of {arm} kept {share:.0%} of the queries."
