"""The report of a sweep."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from defectfarm.evaluation.curves import elbow
from defectfarm.evaluation.intervals import over_seeds
from defectfarm.reports import sweep_plots as plots
from defectfarm.reports.page import Report, Section, Table
from defectfarm.workspace.runs import Run

_TRIALS_LISTED = 50


@dataclass(frozen=True)
class Sweep:
    title: str
    trials: pd.DataFrame
    repeats: dict[int, pd.DataFrame]
    """Each trial's scores by seed and fold."""
    goals: dict[str, str]
    keys: list[str]
    logarithmic: list[str]
    references: int
    importance: dict[str, float]
    unfinished: str | None
    """The run's status, unless this is its whole result."""
    planned: int | None
    refit: Run | None
    baseline: list[str]

    @property
    def goal(self) -> str:
        return next(iter(self.goals))

    @property
    def complete(self) -> pd.DataFrame:
        return self.trials[self.trials.state == "complete"].sort_values("rank")

    def report(self) -> Report:
        counts = {
            state: int((self.trials.state == state).sum())
            for state in ("complete", "pruned", "failed")
        }
        tally = "{complete} complete, {pruned} stopped early and {failed} failed".format(**counts)
        verdict = [f"The sweep ran {len(self.trials)} trials: {tally}."]
        if self.unfinished:
            planned = f" of {self.planned}" if self.planned else ""
            verdict = [
                f"Partial result: the sweep's status is {self.unfinished}, with {len(self.trials)}"
                f"{planned} trials done ({tally})."
            ]
        metrics: dict[str, Any] = {"trials": counts}
        if self.complete.empty:
            return Report(self.title, verdict, list(self._failures()), metrics)
        best = self.complete.head(1).to_dict("records")[0]
        metrics["best"] = {key: best[key] for key in ("number", *self.keys, *self.goals)}
        verdict += [
            f"The best is trial {best['number']} ({self._values(best)}), with {self.goal} "
            f"{_text(best[self.goal])} on validation data.",
            *self._against_fixed_trials(best["number"]),
            *self.baseline,
        ]
        if (curve := self._curve()) is not None:
            sign = 1 if self.goals[self.goal] == "max" else -1
            metrics["elbow"] = elbow(curve.index.to_numpy(float), sign * curve.to_numpy())
            verdict.append(f"The curve's elbow is at {self.keys[0]}={metrics['elbow']:g}.")
        if self.refit:
            state = self.refit.state()
            metrics |= {"refit_run": self.refit.id, "refit": state.metrics}
            verdict.append(f"Refitted as {self.refit.id}: {state.verdict[0]}")
            verdict += state.verdict[1:]
        return Report(
            self.title, verdict, [*self._sections(metrics.get("elbow")), *self._failures()], metrics
        )

    def _values(self, trial: dict[str, Any]) -> str:
        return ", ".join(f"{key}={_text(trial[key])}" for key in self.keys)

    def _against_fixed_trials(self, best: int) -> Iterator[str]:
        for number in sorted(set(range(self.references + 1)) & set(self.complete.number) - {best}):
            name = f"the reference, trial {number}" if number else "the base job"
            ours, theirs = (self.repeats[n].get(self.goal) for n in (best, number))
            if ours is None or theirs is None or not 1 < len(ours) == len(theirs):
                yield f"There is no verdict against {name}, which takes several seeds or folds."
                continue
            gap = over_seeds(ours - theirs)
            opening = "It differs from" if gap.sign else "No difference shown from"
            caution = " It was picked as the best, so expect less." if gap.sign else ""
            interval = f"95% interval {gap.low:+.3g} to {gap.high:+.3g}"
            yield f"{opening} {name} ({gap.mean:+.3g}, {interval}).{caution}"

    def _curve(self) -> pd.Series | None:
        """The score along the one number that was searched, if that is what the sweep was."""
        places = pd.to_numeric(self.complete[self.keys[0]], errors="coerce")
        curve = self.complete[self.goal].groupby(places).mean()
        return curve if len(self.keys) == 1 and len(curve) >= 3 else None

    def _sections(self, bend: float | None) -> Iterator[Section]:
        columns = list(dict.fromkeys(["number", *self.keys, *self.goals, "seconds"]))
        listed = self.complete.head(_TRIALS_LISTED)[["rank", *columns]]
        rows = [[*map(_text, row)] for row in listed.itertuples(index=False)]
        note = "Trial 0 is the base job. Once the sweep ends, trials.parquet has every trial."
        yield Section("Ranking", [Table(["rank", "trial", *columns[1:]], rows), note])
        yield Section("History", [plots.history(self.trials, self.goal, self.goals[self.goal])])
        errors = {n: over_seeds(r[self.goal]) for n, r in self.repeats.items() if self.goal in r}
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
                [[*map(_text, row)] for row in front.itertuples(index=False)],
            )
            yield Section("Pareto front", [plots.front(self.complete, list(self.goals)), table])

    def _failures(self) -> Iterator[Section]:
        if len(failed := self.trials[self.trials.state == "failed"]):
            causes = [
                f"Trial {row['number']} ({self._values(row)}): {row['error']}"
                for row in failed.head(_TRIALS_LISTED).to_dict("records")
            ]
            yield Section("Failed trials", causes)


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
