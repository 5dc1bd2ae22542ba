"""What a sweep shows: its best trial, and whether that beat the fixed ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.evaluation.curves import elbow
from defectfarm.evaluation.intervals import over_seeds
from defectfarm.reports.sweep import TrialTable, as_text
from defectfarm.wording import counted
from defectfarm.workspace.runs import Run


@dataclass(frozen=True)
class SweepResults:
    table: TrialTable
    references: int
    unfinished: str | None
    """The run's status, unless this is its whole result."""
    planned: int | None
    refit: Run | None
    baseline: list[str]

    def verdict_and_metrics(self) -> tuple[list[str], dict[str, Any]]:
        counts = {
            state: int((self.table.trials.state == state).sum())
            for state in ("complete", "pruned", "failed")
        }
        tally = "{complete} complete, {pruned} stopped early and {failed} failed".format(**counts)
        verdict = [f"The sweep ran {counted(len(self.table.trials), 'trial')}: {tally}."]
        if self.unfinished:
            done = len(self.table.trials)
            trials = f"{done} of " * bool(self.planned) + counted(self.planned or done, "trial")
            verdict = [
                f"Partial result: the sweep's status is {self.unfinished}, with "
                f"{trials} done ({tally})."
            ]
        metrics: dict[str, Any] = {"trials": counts}
        if self.table.complete.empty:
            return verdict, metrics
        best = self.table.complete.head(1).to_dict("records")[0]
        metrics["best"] = {
            key: best[key] for key in ("number", *self.table.keys, *self.table.goals)
        }
        verdict += [
            f"The best is trial {best['number']} ({self.table.values(best)}), with "
            f"{self.table.goal} {as_text(best[self.table.goal])} on validation data.",
            *self._against_fixed_trials(best["number"]),
            *self.baseline,
        ]
        if (curve := self._curve()) is not None:
            sign = 1 if self.table.goals[self.table.goal] == "max" else -1
            metrics["elbow"] = elbow(curve.index.to_numpy(float), sign * curve.to_numpy())
            verdict.append(f"The curve's elbow is at {self.table.keys[0]}={metrics['elbow']:g}.")
        if self.refit:
            state = self.refit.state()
            metrics |= {"refit_run": self.refit.id, "refit": state.metrics}
            verdict.append(f"Refitted as {self.refit.id}: {state.verdict[0]}")
            verdict += state.verdict[1:]
        return verdict, metrics

    def _against_fixed_trials(self, best: int) -> Iterator[str]:
        for number in sorted(
            set(range(self.references + 1)) & set(self.table.complete.number) - {best}
        ):
            name = f"the reference, trial {number}" if number else "the base job"
            ours, theirs = (self.table.repeats[n] for n in (best, number))
            if not 1 < len(ours) == len(theirs):
                yield f"There is no verdict against {name}, which takes several seeds or folds."
                continue
            gap = over_seeds(np.subtract(ours, theirs))
            opening = "It differs from" if gap.sign else "No difference shown from"
            caution = " It was picked as the best, so expect less." if gap.sign else ""
            interval = f"95% interval {gap.low:+.3g} to {gap.high:+.3g}"
            yield f"{opening} {name} ({gap.mean:+.3g}, {interval}).{caution}"

    def _curve(self) -> pd.Series | None:
        """The score along the one number that was searched, if that is what the sweep was."""
        places = pd.to_numeric(self.table.complete[self.table.keys[0]], errors="coerce")
        curve = self.table.complete[self.table.goal].groupby(places).mean()
        return curve if len(self.table.keys) == 1 and len(curve) >= 3 else None
