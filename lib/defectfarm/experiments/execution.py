"""Runs one unit of work and stores what it found. Every executor comes through here."""

import hashlib
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import distributions
from pathlib import Path
from typing import cast

import torch
from threadpoolctl import threadpool_limits

import defectfarm
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import StorageError
from defectfarm.experiments.gpu_memory import explaining_a_full_gpu
from defectfarm.experiments.job import Job, Unit
from defectfarm.settings import to_yaml
from defectfarm.training.batcher import ModelBatcher
from defectfarm.training.context import Milestone, TrainContext
from defectfarm.workspace.outages import waiting_out_outages
from defectfarm.workspace.runs import Run, RunRecord, RunState, UnitProgress, UnitRecord
from defectfarm.workspace.storage import Location, home, unique_stamp

_SECONDS_BETWEEN_PROGRESS = 2


@dataclass(frozen=True)
class JobRun:
    """All that a worker needs to know. It is small, since the pixels are not in it."""

    run: Run
    job: Job
    dataset: Dataset
    trial_progress: Location | None = None
    """Set for a sweep's trial, which shows its progress there and keeps no models."""

    @classmethod
    def create(cls, job: Job, dataset: Dataset, name: str | None = None) -> "JobRun":
        record = RunRecord(
            kind=job.kind,
            job={},
            dataset=job.dataset,
            dataset_version=dataset.record.version,
            inputs={other: dataset.sibling(other).record.version for other in job.inputs()},
            code=_code_versions(),
        )
        work = cls(Run(home() / "runs" / (name or f"{job.kind}-{unique_stamp()}")), job, dataset)
        try:
            work.run.set_state(RunState(status="running"))
            work.store_job(record)
        except StorageError:
            work.run.folder.delete()
            raise
        return work

    def store_job(self, record: RunRecord) -> None:
        """A run that goes on under other code names both versions."""
        record.job = self.job.resolved()
        for name, present in _code_versions().items():
            if not record.code[name].endswith(present):
                record.code[name] += f", then {present}"
        (self.run.folder / "job.yaml").write_bytes(to_yaml(record.job))
        record.save(self.run.folder / "run.json")

    def progress(self, unit: str) -> Location:
        return self.trial_progress or self.run.folder / "progress" / unit

    @property
    def logs(self) -> Location:
        """A trial's are kept with its sweep, since its own folder goes when it ends."""
        folder = self.trial_progress.parent.parent if self.trial_progress else self.run.folder
        return folder / "logs"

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

    def execute_together(
        self,
        units: list[Unit],
        device: torch.device,
        free_cores: Callable[[], int] = TrainContext.free_cores,
    ) -> None:
        if len(units) == 1:
            self.execute(units[0], device, free_cores=free_cores)
            return
        batcher = ModelBatcher()
        with fixed_threads(self.job):  # for the whole, since the units end in any order
            batcher.run([partial(self.execute, unit, device, batcher=batcher) for unit in units])

    @waiting_out_outages()
    def execute(
        self,
        unit: Unit,
        device: torch.device,
        rank: int = 0,
        world_size: int = 1,
        milestone: Milestone = TrainContext.milestone,
        batcher: ModelBatcher | None = None,
        free_cores: Callable[[], int] = TrainContext.free_cores,
    ) -> dict[str, float]:
        """Safe to repeat: a finished unit is skipped, and another goes on from its checkpoint.

        The first rank returns the validation scores that it found.
        """
        if not self.dataset.folder.exists():  # on a node that joined after the first check
            raise StorageError(f"A node cannot see {self.dataset.folder}. Share the workspace.")
        if self.run.is_finished(unit.name):
            return {}
        folder, began = self.run.unit_folder(unit.name), time.perf_counter()
        checkpoint, progress = folder / "checkpoint.pt", self.progress(unit.name)
        context = TrainContext(device, rank, world_size, checkpoint=checkpoint, milestone=milestone)
        context.checkpoint_seconds, context.batcher = self.job.checkpoint_seconds, batcher
        context.free_cores = free_cores
        if rank == 0:
            writer = _ProgressWriter(progress)
            context.progress, context.stage_progress = writer.of_unit, writer.write
        with fixed_threads(self.job), explaining_a_full_gpu(self.job):
            outcome = self.job.run_unit(unit, self.dataset, context, self.run)
        if rank > 0:
            return {}
        for name, table in outcome.tables.items():
            (folder / f"{name}.parquet").write_table(table)
        for name, content in outcome.files.items():
            (folder / name).write_bytes(content)
        if outcome.model and not self.trial_progress:
            outcome.model.save(folder)
        record = UnitRecord(
            name=unit.name,
            seconds=time.perf_counter() - began,
            validation_score=outcome.validation_score,
            validation=outcome.validation,
            details=outcome.details | {"device": device.type, "workers": world_size},
        )
        self.run.finish_unit(record)
        checkpoint.delete()
        progress.delete()
        return outcome.validation


def fixed_threads(job: Job) -> AbstractContextManager[object]:
    """The number of threads changes the order of sums, and so the results."""
    torch.set_num_threads(job.cpus_per_worker)
    return cast(AbstractContextManager[object], threadpool_limits(job.cpus_per_worker))


@dataclass
class _ProgressWriter:
    """Through the workspace, so that it reaches the driver from any executor on any node."""

    location: Location
    share: float = 0
    written_at: float = float("-inf")

    def of_unit(self, message: str, share: float | None) -> None:
        self.share = share or self.share
        self.write(message)

    def write(self, message: str, stage_share: float | None = None) -> None:
        if time.monotonic() - self.written_at > _SECONDS_BETWEEN_PROGRESS:
            progress = UnitProgress(message=message, share=self.share, stage_share=stage_share)
            with suppress(StorageError), waiting_out_outages(0):  # the work matters more
                progress.save(self.location)
            self.written_at = time.monotonic()


@cache
def _code_versions() -> dict[str, str]:
    """A submitted job has no git history, so the source is named by its hash."""
    sources = sorted(Path(defectfarm.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    # Ray may be absent, as on a machine that only runs `make gpu-check`.
    installed = {n: list(distributions(name=n)) for n in ("torch", "ray", "scikit-learn", "numpy")}
    libraries = {name: found[0].version for name, found in installed.items() if found}
    return {"defectfarm": f"{defectfarm.__version__}+{digest}", **libraries}
