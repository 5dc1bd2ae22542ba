"""What a comparison shows: the best method, and paired differences between methods."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.data.store.datasets import Dataset
from defectfarm.evaluation.detection import (
    METHOD,
    DetectionMeasure,
    Method,
    detection_scores,
    false_alarm_share,
    method_name,
    ranking_scores,
)
from defectfarm.evaluation.intervals import Interval, group_weights, paired_difference
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.verdicts import RANKING_NAMES, comparison, percent
from defectfarm.wording import counted


def scores_by_seed(margins: pd.DataFrame) -> pd.DataFrame:
    """One row for each method and seed, with its folds pooled. It takes both classes to score."""
    keys = ["recogniser", "augmentation", "seed"]
    rows = [
        dict(zip(keys, key, strict=True))
        | detection_scores(rows.margin.to_numpy(), rows.defective.to_numpy())
        for key, rows in margins.groupby(keys, sort=False)
        if rows.defective.nunique() == 2
    ]
    return pd.DataFrame(rows, columns=None if rows else [*keys, "auroc"])


@dataclass(frozen=True)
class ComparisonResults:
    dataset: Dataset
    margins: pd.DataFrame
    results: pd.DataFrame
    validation: pd.DataFrame
    paper: pd.DataFrame
    measure: DetectionMeasure
    cheap: list[str]
    real_defects: int
    added: pd.DataFrame

    def verdict(self) -> list[str]:
        if self.results.empty:
            good = self.margins[~self.margins.defective].groupby(METHOD, sort=False)
            return [
                "There is no recall to report: the test split lacks good or defective images."
            ] + [
                f"{method_name(method)} flagged {percent((rows.margin > 0).mean())} of good test "
                "images."
                for method, rows in good
            ]
        comparisons = [
            comparison(method_name(a), method_name(b), gap, RANKING_NAMES[self.measure])
            for (a, b), gap in self._differences.items()
        ]
        return [
            self._headline(),
            *comparisons,
            *self._empty_handed(),
            *self._protocols_side_by_side(),
        ]

    def metrics(self) -> dict[str, Any]:
        if self.results.empty:
            return {}
        means = self.results.drop(columns="seed").groupby(METHOD, sort=False).mean()
        comparisons = [
            {"method": a, "against": b, **vars(gap)} for (a, b), gap in self._differences.items()
        ]
        best = list(means.index).index(self._best(list(means.index)))
        methods = means.reset_index().to_dict("records")
        return {"methods": methods, "best": best, "comparisons": comparisons}

    def winner(self, cross_validated: bool) -> Method:
        """Folds may choose it, but not the headline's method, whose scores are theirs."""
        methods = list(self.added.groupby(METHOD, sort=False).groups)
        chooser = replace(self, validation=self.results) if cross_validated else self
        return chooser._best(methods)

    @cached_property
    def _differences(self) -> dict[tuple[Method, Method], Interval]:
        return {pair: self._difference(*pair) for pair in self._pairs()}

    def _best(self, methods: list[Method]) -> Method:
        """On validation data. Without defects there, the first."""
        if self.validation.empty:
            return methods[0]
        scores = self.validation.groupby(METHOD)[self.measure].mean()
        return max(methods, key=lambda method: scores.get(method, 0))

    def _methods(self) -> dict[Method, pd.DataFrame]:
        return dict(list(self.results.groupby(METHOD, sort=False)))

    def _headline(self) -> str:
        methods = self._methods()
        rows = methods[best := self._best(list(methods))]
        alarms = rows.apply(false_alarm_share, axis=1).mean()
        chosen = (
            ", the best on validation data," if len(methods) > 1 and len(self.validation) else ""
        )
        return (
            f"From {counted(self.real_defects, 'defective example')}, {method_name(best)}{chosen} "
            f"caught {percent(rows.recall.mean())} of "
            f"{rows.caught.iloc[0] + rows.missed.iloc[0]:,} "
            f"held-out defects with {percent(alarms)} false alarms. "
            f"Its AUROC is {rows.auroc.mean():.3f}."
        )

    def _pairs(self) -> list[tuple[Method, Method]]:
        """Synthesis against the best cheap remedy, that against none, and the detectors' best."""
        methods, pairs, champions = list(self._methods()), [], []
        for recogniser in self.results.recogniser.unique():
            own = [method for method in methods if method[0] == recogniser]
            champions.append(self._best(own))
            remedies = [method for method in own if method[1] in self.cheap and method[1] != "none"]
            rivals = [self._best(remedies)] if remedies else []
            rivals += [method for method in own if method[1] == "none"]
            pairs += [
                (method, rival) for method in own if method[1] not in self.cheap for rival in rivals
            ]
            pairs += [(rivals[0], rivals[1])] if len(rivals) == 2 else []
        return pairs + [(champions[0], other) for other in champions[1:]]

    def _difference(self, first: Method, second: Method) -> Interval:
        by_seed = self.margins.sort_values("row").groupby([*METHOD, "seed"])
        seeds = sorted(set.intersection(*(set(self._methods()[m].seed) for m in (first, second))))
        rows = by_seed.get_group((*first, seeds[0])).row
        blocks, groups = np.unique(self.dataset.table.block[rows], return_inverse=True)
        weights = group_weights(len(blocks))[:, groups]

        def resampled(method: Method) -> Floats:
            tables = (by_seed.get_group((*method, seed)) for seed in seeds)
            found = (
                ranking_scores(t.margin.to_numpy(), t.defective.to_numpy(), weights) for t in tables
            )
            return np.stack([scores[self.measure] for scores in found])

        return paired_difference(resampled(first), resampled(second), len(blocks))

    def _empty_handed(self) -> list[str]:
        synthetic = self.added[~self.added.augmentation.isin(self.cheap)]
        failed = synthetic[synthetic.added == 0].groupby("augmentation").seed.nunique()
        return [
            f"{name} had no image that passed the checks in {counted(n, 'seed')}."
            for name, n in failed.items()
        ]

    def _protocols_side_by_side(self) -> Iterator[str]:
        methods = self._methods()
        for method, theirs in self.paper.groupby(METHOD, sort=False):
            if method[1] not in self.cheap:
                ours = methods[method]
                yield (
                    f"Under the paper's protocol, {method_name(method)} has "
                    f"{percent(theirs.f1.mean())} F1 and an AUROC of {theirs.auroc.mean():.3f}; "
                    "on real defects only, "
                    f"{percent(ours.f1.mean())} and {ours.auroc.mean():.3f}."
                )
