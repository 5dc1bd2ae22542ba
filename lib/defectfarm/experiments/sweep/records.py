"""What is stored of each trial. The study, the tables and the report are rebuilt from these."""

from collections.abc import Mapping
from typing import Literal

from defectfarm.experiments.sweep.space import Params
from defectfarm.workspace.records import Record
from defectfarm.workspace.runs import Run, UnitRecord
from defectfarm.workspace.storage import Location, entries

_STARTED = "trial.json"


class Trial(Record):
    """Stored as it starts, so that a resumed sweep runs it again with the same values."""

    number: int
    params: Params

    @property
    def name(self) -> str:
        return f"trial-{self.number:04}"

    def scratch(self, run: Run) -> Location:
        """Its units and checkpoints, until it ends."""
        return run.folder / "trials" / self.name

    def begin(self, run: Run) -> None:
        self.save(self.scratch(run) / _STARTED)


class TrialResult(Trial):
    state: Literal["complete", "pruned", "failed"]
    scores: dict[str, float] = {}
    """Means of `repeats`."""
    repeats: list[dict[str, float]] = []
    """Validation scores of each seed and fold."""
    seconds: float = 0
    error: str | None = None
    clock: float = 0
    """The sweep's running time when it ended, over all resumptions."""

    def badness(self, goals: Mapping[str, str]) -> list[float]:
        """Its objectives, with the signs that make lower better."""
        return [self.scores[name] * (1 if way == "min" else -1) for name, way in goals.items()]

    def finish(self, run: Run) -> None:
        details = self.model_dump(mode="json")
        run.finish_unit(UnitRecord(name=self.name, seconds=self.seconds, details=details))
        self.scratch(run).delete()
        (run.folder / "progress" / self.name).delete()


def results(run: Run) -> list[TrialResult]:
    found = (TrialResult.model_validate(unit.details) for unit in run.finished_units())
    return sorted(found, key=lambda result: result.number)


def unfinished(run: Run) -> list[Trial]:
    started = (Trial.load(folder / _STARTED) for folder in entries(run.folder / "trials", _STARTED))
    return [trial for trial in started if not run.is_finished(trial.name)]
