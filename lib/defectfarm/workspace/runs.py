"""Run folders. The records of finished units are the truth; all else is rebuilt from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from defectfarm.errors import NotFoundError, UserError, suggestion
from defectfarm.workspace.outputs import check_is_empty
from defectfarm.workspace.records import Record, now
from defectfarm.workspace.scores import headline
from defectfarm.workspace.storage import Location, entries, find_entry, home, read_each

HEARTBEAT = timedelta(seconds=5)
_MISSED_BEATS = 4

Status = Literal["running", "finished", "failed", "interrupted"]


class RunRecord(Record):
    format: int = 2
    kind: str
    job: dict[str, Any]
    """The job with every default filled in."""
    dataset: str
    dataset_version: str
    inputs: dict[str, str] = {}
    """Versions of other data sets that the job reads."""
    code: dict[str, str]
    """Versions of defectfarm and of the libraries that decide its numbers."""

    def reads(self, dataset: str) -> bool:
        return dataset == self.dataset or dataset in self.inputs


class RunState(Record):
    """Rewritten at every heartbeat while the run's driver lives."""

    status: Status
    error: str | None = None
    metrics: dict[str, Any] = {}
    verdict: list[str] = []
    progress: str = ""
    share: float | None = None
    """These two are of a run that is under way."""


class UnitProgress(Record):
    """What a unit is doing now."""

    message: str
    share: float = 0
    """Of the unit, as last known."""
    stage_share: float | None = None
    """Of a long stage that is under way, such as computing features."""


class UnitRecord(Record):
    name: str
    seconds: float
    validation_score: float | None = None
    """Higher is better. It decides which of a run's models is promoted."""
    validation: dict[str, float] = {}
    """Every score that a sweep can search for."""
    details: dict[str, Any] = {}


@dataclass(frozen=True)
class Run:
    folder: Location

    @classmethod
    def open(cls, name: str) -> "Run":
        return cls(find_entry(home() / "runs", name, "run.json", "run"))

    @classmethod
    def all(cls) -> list["Run"]:
        return [cls(folder) for folder in entries(home() / "runs", "run.json")]

    @property
    def id(self) -> str:
        return self.folder.name

    def record(self) -> RunRecord:
        return RunRecord.load(self.folder / "run.json")

    def state(self) -> RunState:
        state = RunState.load(self.folder / "state.json")
        if state.status == "running" and now() - state.created > _MISSED_BEATS * HEARTBEAT:
            return state.model_copy(update={"status": "interrupted"})
        return state

    def set_state(self, state: RunState) -> None:
        state.save(self.folder / "state.json")

    def unit_folder(self, unit: str) -> Location:
        return self.folder / "units" / unit

    def finish_unit(self, record: UnitRecord) -> None:
        record.save(self.unit_folder(record.name) / "unit.json")

    def unit(self, name: str) -> UnitRecord:
        return UnitRecord.load(self.unit_folder(name) / "unit.json")

    def with_the_models(self) -> "Run":
        """A sweep's model is in the run that refitted its best trial."""
        refit = self.state().metrics.get("refit_run")
        return Run.open(refit) if refit else self

    def is_finished(self, unit: str) -> bool:
        return (self.unit_folder(unit) / "unit.json").exists()

    def finished_units(self) -> list[UnitRecord]:
        folders = entries(self.folder / "units", "unit.json")
        return read_each(folders, lambda folder: UnitRecord.load(folder / "unit.json"))

    def copy_to(self, folder: Path, parts: Sequence[str] = ()) -> list[str]:
        """Without `parts`, the files at the top of the run. Returns the names that it wrote."""
        check_is_empty(folder)
        if parts:
            files = [file for part in parts for file in self._part(part).files()]
        else:
            files = [child for child in self.folder.children() if not child.is_folder()]
        names = ["/".join(file.parts[len(self.folder.parts) :]) for file in files]
        try:
            for name, file in zip(names, files, strict=True):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(file.read_bytes())
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
        return names

    def _part(self, path: str) -> Location:
        """Only names that a folder lists are followed, so the path cannot leave the run."""
        part = self.folder
        for name in path.rstrip("/").split("/"):
            known = [child.name for child in part.children()] if part.is_folder() else []
            if name not in known:
                raise NotFoundError(f"{self.id} has no {path!r}. {suggestion(name, known)}")
            part /= name
        return part

    def how_to_resume(self) -> str:
        return f"`defectfarm run --resume {self.id}` goes on with it."

    def overview(self, record: RunRecord | None = None) -> dict[str, Any]:
        record, state = record or self.record(), self.state()
        return {
            "run": self.id,
            "path": str(self.folder),
            **record.model_dump(mode="json", include={"kind", "dataset", "created"}),
            **state.model_dump(include={"status", "error", "metrics", "progress", "share"}),
            **headline(record.job, state.metrics),
        }

    def describe(self) -> dict[str, Any]:
        shown = {"name", "seconds", "validation_score"}
        units = [unit.model_dump(include=shown) for unit in self.finished_units()]
        return (
            self.overview()
            | self.record().model_dump(mode="json")
            | {"verdict": self.state().verdict, "units": units}
        )
