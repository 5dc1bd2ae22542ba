"""Runs one unit of work and stores what it found. Every executor comes through here."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

import defectfarm
from defectfarm.data.datasets import Dataset
from defectfarm.experiments.job import Job, Unit
from defectfarm.experiments.loading import to_yaml
from defectfarm.models.worker import Worker
from defectfarm.workspace.runs import Run, RunRecord, UnitRecord
from defectfarm.workspace.storage import Location

_SECONDS_BETWEEN_PROGRESS = 2


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to know. It is small, since the pixels are not in it."""

    run: Run
    job: Job
    dataset: Dataset

    @classmethod
    def create(cls, job: Job, dataset: Dataset) -> "Assignment":
        resolved = {"kind": job.kind} | job.model_dump(mode="json")
        record = RunRecord(
            kind=job.kind,
            job=resolved,
            dataset=job.dataset,
            dataset_version=dataset.record.version,
            code=_code_versions(),
        )
        run = Run.create(record)
        (run.folder / "job.yaml").write_bytes(to_yaml(resolved))
        return cls(run, job, dataset)

    def unfinished(self) -> list[Unit]:
        return [
            unit for unit in self.job.units(self.dataset) if not self.run.is_finished(unit.name)
        ]

    def stages(self) -> list[list[Unit]]:
        """The unfinished units, in groups that must run one after another."""
        units = self.unfinished()
        return [
            [u for u in units if u.stage == stage] for stage in sorted({u.stage for u in units})
        ]

    def execute(self, unit: Unit, device: torch.device, rank: int = 0, world_size: int = 1) -> None:
        """Safe to repeat: a finished unit is skipped, and another goes on from its checkpoint."""
        if self.run.is_finished(unit.name):
            return
        folder, began = self.run.unit_folder(unit.name), time.perf_counter()
        checkpoint, progress = folder / "checkpoint.pt", self.run.folder / "progress" / unit.name
        worker = Worker(device, rank, world_size, checkpoint=checkpoint)
        worker.checkpoint_seconds = self.job.checkpoint_seconds
        if rank == 0:
            worker.progress = _progress_writer(progress)
        # Fixed, because the number of threads changes the order of sums and so the results.
        torch.set_num_threads(self.job.cpus_per_worker)
        with threadpool_limits(self.job.cpus_per_worker):
            outcome = self.job.run_unit(unit, self.dataset, worker, self.run)
        if rank > 0:
            return
        for name, table in outcome.tables.items():
            (folder / f"{name}.parquet").write_table(table)
        for name, content in outcome.files.items():
            (folder / name).write_bytes(content)
        if outcome.model:
            outcome.model.save(folder)
        record = UnitRecord(
            name=unit.name,
            seconds=time.perf_counter() - began,
            validation_score=outcome.validation_score,
            details=outcome.details | {"device": device.type, "workers": world_size},
        )
        self.run.finish_unit(record)
        checkpoint.delete()
        progress.delete()


def _progress_writer(location: Location) -> Callable[[str], None]:
    """Through the workspace, so that it reaches the driver from any executor on any node."""
    written = float("-inf")

    def write(message: str) -> None:
        nonlocal written
        if time.monotonic() - written > _SECONDS_BETWEEN_PROGRESS:
            location.write_bytes(message.encode())
            written = time.monotonic()

    return write


def _code_versions() -> dict[str, str]:
    """A submitted job has no git history, so the source is named by its hash."""
    sources = sorted(Path(defectfarm.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    libraries = {name: version(name) for name in ("torch", "ray", "scikit-learn", "numpy")}
    return {"defectfarm": f"{defectfarm.__version__}+{digest}", **libraries}
