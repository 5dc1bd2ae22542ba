"""The sections of a sweep's report."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from defectfarm.evaluation.intervals import over_seeds
from defectfarm.reports import sweep_plots as plots
from defectfarm.reports.page import Section, Table

_TRIALS_LISTED = 50


@dataclass(frozen=True)
class TrialTable:
    trials: pd.DataFrame
    repeats: dict[int, list[float]]
    """Each trial's first objective by seed and fold."""
    goals: dict[str, str]
    keys: list[str]
    logarithmic: list[str]
    importance: dict[str, float]

    @property
    def goal(self) -> str:
        return next(iter(self.goals))

    @property
    def complete(self) -> pd.DataFrame:
        return self.trials[self.trials.state == "complete"].sort_values("rank")

    def values(self, trial: dict[str, Any]) -> str:
        return ", ".join(f"{key}={as_text(trial[key])}" for key in self.keys)

    def sections(self, bend: float | None) -> Iterator[Section]:
        columns = list(dict.fromkeys(["number", *self.keys, *self.goals, "seconds"]))
        listed = self.complete.head(_TRIALS_LISTED)[["rank", *columns]]
        rows = [[*map(as_text, row)] for row in listed.itertuples(index=False)]
        note = "Trial 0 is the base job. Once the sweep ends, trials.parquet has every trial."
        yield Section("Ranking", [Table(["rank", "trial", *columns[1:]], rows), note])
        yield Section("History", [plots.history(self.trials, self.goal, self.goals[self.goal])])
        errors = {n: over_seeds(scores) for n, scores in self.repeats.items() if scores}
        picture = plots.by_parameter(
            self.complete, self.keys, self.goal, self.logarithmic, errors, bend
        )
        yield Section("Score against each parameter", [picture])
        if self.importance:
            yield Section("Importance", [plots.importance(self.importance, self.goal)])
        if len(self.goals) > 1:
            front = self.complete[self.complete.on_front][columns]
            table = Table(
                ["trial", *columns[1:]],
                [[*map(as_text, row)] for row in front.itertuples(index=False)],
            )
            yield Section("Pareto front", [plots.front(self.complete, list(self.goals)), table])

    def failures(self) -> Iterator[Section]:
        if len(failed := self.trials[self.trials.state == "failed"]):
            causes = [
                f"Trial {row['number']} ({self.values(row)}): {row['error']}"
                for row in failed.head(_TRIALS_LISTED).to_dict("records")
            ]
            yield Section("Failed trials", causes)


def as_text(value: Any) -> str:
    if value is None or value != value:
        return "unset"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
