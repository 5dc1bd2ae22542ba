"""The report of a simulation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.active.plan import Plan
from defectfarm.active.spatial import Filter, WaferMap
from defectfarm.data.datasets import Dataset
from defectfarm.data.preprocessing import Pixels
from defectfarm.evaluation.curves import Guesses, compare_areas
from defectfarm.evaluation.intervals import Interval
from defectfarm.evaluation.metrics import Measure
from defectfarm.reports import classification, learning, wafer_maps
from defectfarm.reports.classification import MEASURE_NAMES, Answers
from defectfarm.reports.page import Report, comparison, percent


@dataclass(frozen=True)
class Simulation:
    dataset: Dataset
    split: str
    measure: Measure
    plans: Mapping[str, Plan]
    rounds: pd.DataFrame
    guesses: dict[str, list[Guesses]]
    queries: pd.DataFrame

    def report(self, target: float | None, pixels: Pixels) -> Report:
        last = {
            arm: np.stack([s.guesses[-1] for s in seeds]) for arm, seeds in self.guesses.items()
        }
        answers = Answers(self.dataset, self.split, last)
        bought = {
            arm: np.mean([s.labels[-1] for s in seeds]) for arm, seeds in self.guesses.items()
        }
        curves = learning.mean_curves(self.rounds, self.measure)
        target = target or self._natural_target(curves)
        differences = {pair: self._difference(*pair, answers) for pair in self._pairs()}
        lead, name = next(iter(self.plans)), MEASURE_NAMES[self.measure]
        final = answers.scores(lead)
        has_positions = bool((WaferMap.of(self.dataset.table).wafers >= 0).any())
        verdict = [
            learning.labels_sentence(curves, target, self.measure),
            *(
                comparison(*pair, gap, f"area under the {name} curve")
                for pair, gap in differences.items()
            ),
            *(
                wafer_maps.filter_sentence(
                    arm, self.queries[self.queries.arm == arm], has_positions
                )
                for arm, plan in self.plans.items()
                if plan.filter.scope != "none" and plan.start != "all"
            ),
            f"With {bought[lead]:,.0f} labels, {lead} ended at {percent(final['accuracy'])} "
            f"accuracy and {percent(final['macro_f1'])} macro F1 on the {self.split} split.",
            learning.stop_sentence(lead, self.rounds[self.rounds.arm == lead]),
        ]
        sections = [
            learning.curves_section(self.rounds, self.split, self.measure),
            classification.scores_section(answers, {arm: f"{n:,.0f}" for arm, n in bought.items()}),
            classification.recall_section(answers),
            classification.confusion_section(answers),
            wafer_maps.queries_section(self.dataset, self.queries),
            classification.errors_section(answers, lead, pixels),
        ]
        metrics: dict[str, Any] = {
            "split": self.split,
            "target": target,
            "arms": {
                arm: {"labels": bought[arm], "labels_to_target": curves[arm].labels_for(target)}
                | {key: score.mean for key, score in answers.scores(arm).items()}
                for arm in self.plans
            },
            "comparisons": [
                {"arm": arm, "against": other, **vars(gap)}
                for (arm, other), gap in differences.items()
            ],
        }
        return Report(f"Active learning on {self.dataset.title}", verdict, sections, metrics)

    def _pairs(self) -> list[tuple[str, str]]:
        """Each arm against its twins: the one without its filter, and the one with random picks."""
        pairs = []
        for arm, plan in self.plans.items():
            unfiltered = plan.model_copy(update={"filter": Filter()})
            twins = [unfiltered.model_copy(update={"strategy": "random"}), unfiltered]
            for other, rival in self.plans.items():
                plain = rival.model_copy(update={"filter": Filter()})
                if rival != plan and rival.filter.scope == "none" and plain in twins:
                    pairs.append((arm, other))
        return pairs

    def _difference(self, arm: str, other: str, answers: Answers) -> Interval:
        groups = self.dataset.table.block.to_numpy()[answers.rows]
        first, second = self.guesses[arm], self.guesses[other]
        return compare_areas(
            first, second, answers.truth, groups, len(answers.classes), self.measure
        )

    def _natural_target(self, curves: dict[str, learning.MeanCurve]) -> float:
        """The best that random picks reach, or without them the first arm."""
        random = (arm for arm, plan in self.plans.items() if plan.strategy == "random")
        reference = curves[next(random, next(iter(curves)))]
        return float(np.floor(1000 * max(score.mean for score in reference.scores)) / 1000)
