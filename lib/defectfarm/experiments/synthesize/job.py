"""Checks a synthesis, lists its units and stores their images as a data set."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import AfterValidator, model_validator

from defectfarm.data import images
from defectfarm.data.defects import view_column
from defectfarm.data.demo import write_samples
from defectfarm.data.ingest.importing import ImportOptions, store
from defectfarm.data.ingest.reading import read_sources
from defectfarm.data.preprocessing import MAIN_VIEW, Preprocessing
from defectfarm.data.store.datasets import Dataset
from defectfarm.data.store.lineage import labels_by_id
from defectfarm.data.store.records import Lineage
from defectfarm.errors import UserError, suggestion
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.experiments.rare import Draw, RareDefectConfig
from defectfarm.experiments.synthesize.units import OBJECTIVES, Synthesis
from defectfarm.reports.page import Report
from defectfarm.settings import INLINE, Names
from defectfarm.synthesis import checks
from defectfarm.synthesis.cyclegan.config import CycleGanConfig
from defectfarm.training.context import TrainContext
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name

_ARM = "class"


class SynthesizeJob(Job):
    data_parallel = True
    objective_names = OBJECTIVES
    trial_defaults = {"method": "cyclegan"}

    kind: Literal["synthesize"] = "synthesize"
    method: Literal["transplant", "cyclegan"] = "transplant"
    """[How defects are made](synthesis.md). It is `cyclegan` if the job sets `generator`."""
    rare: Annotated[RareDefectConfig, INLINE]
    classes: Names | None = None
    """The defect classes to make more of. Unset, all."""
    save_as: Annotated[str, AfterValidator(lambda name: checked_name(name, "data set"))] | None = (
        None
    )
    """The new data set's name; with several seeds, `-seedN` is added. Unset, the run's id."""

    @model_validator(mode="before")
    @classmethod
    def _a_generator_means_a_cyclegan(cls, values: Any) -> Any:
        return {"method": "cyclegan"} | values if "generator" in values else values

    def notes(self) -> list[str]:
        is_unused = self.method != "cyclegan" and self.rare.generator != CycleGanConfig()
        return super().notes() + ["generator is ignored: it needs method=cyclegan."] * is_unused

    def preprocessing(self, dataset: Dataset, usual_size: int = 0) -> Preprocessing:
        """`size` is that of the stored images, which may be larger than the networks'."""
        return super().preprocessing(dataset, self.rare.generator.size)

    def draw(self, dataset: Dataset, seed: int) -> Draw:
        return Draw(self.rare, dataset, seed, self.classes)

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if self.preprocessing(dataset).views[0] != MAIN_VIEW:
            raise UserError(f"`synthesize` makes whole defects, so add {MAIN_VIEW!r} to views.")
        if self.promote_as:
            raise UserError("`synthesize` makes images and no model, so remove promote_as.")
        self.draw(dataset, self.seed).check()
        if not len(self.draw(dataset, self.seed).defective):
            raise UserError("`synthesize` needs at least one real defect to learn from.")
        if self.method == "cyclegan":
            self.rare.generator.check_weights()
        for seed in self.seed_numbers:
            drawn = [dataset.record.classes[label] for label in self.draw(dataset, seed).by_class]
            for name in set(self.classes or ()) - set(drawn):
                raise UserError(f"Seed {seed} drew no defect {name!r}. {suggestion(name, drawn)}")
            if self.save_as and Dataset.exists(name := self._name(self.save_as, seed)):
                raise UserError(f"A data set is already named {name!r}. Change save_as.")

    def usual_objective(self) -> dict[str, Literal["max", "min"]]:
        return {"kid": "min"}

    def units(self, dataset: Dataset) -> list[Unit]:
        if self.method == "transplant":
            return [Unit(seed, self.method) for seed in self.seed_numbers]
        return [
            Unit(seed, f"{_ARM}{label}")
            for seed in self.seed_numbers
            for label in self.draw(dataset, seed).by_class
        ]

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        synthesis = Synthesis(self.draw(dataset, unit.seed), self.preprocessing(dataset), context)
        if self.method == "transplant":
            return synthesis.by_transplant()
        return synthesis.by_cyclegan(int(unit.arm.removeprefix(_ARM)))

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        from defectfarm.reports.synthesis import synthesis_report  # workers need no plotting

        metrics, losses, samples, made = (
            self.gather(run, dataset, name).drop(columns="arm", errors="ignore")
            for name in ("metrics", "losses", "samples", "images")
        )
        (run.folder / "metrics.parquet").write_table(metrics)
        generator = self.rare.generator if self.method == "cyclegan" else None
        if generator:
            (run.folder / "losses.parquet").write_table(losses)
        stored = [
            self._store(rows, run, dataset, seed).record.name
            for seed, rows in made[made.outcome == checks.KEPT].groupby("seed")
        ]
        return synthesis_report(dataset, generator, metrics, losses, samples, stored)

    def _name(self, stem: str, seed: int) -> str:
        return stem + (f"-seed{seed}" if self.seeds > 1 else "")

    def _store(self, made: pd.DataFrame, run: Run, dataset: Dataset, seed: int) -> Dataset:
        draw, views = self.draw(dataset, seed), self.preprocessing(dataset).views
        seen = np.concatenate([draw.good, *draw.by_class.values()])
        lineage = Lineage(
            run=run.id,
            dataset=dataset.record.name,
            preprocessing=self.preprocessing(dataset),
            saw=labels_by_id(dataset, seen),
        )
        inherited = dataset.record.model_dump(include={"channels", "depth", "levels"})
        made = made.drop_duplicates("file")
        samples = (
            (
                {view: images.decode(row[view_column("file", view)]) for view in views},
                {"label": row["label"], "split": "train", "source": row["source"]},
            )
            for row in made.to_dict("records")
        )
        with tempfile.TemporaryDirectory() as folder:
            source = read_sources([write_samples(samples, Path(folder))])
            name, options = (
                self._name(self.save_as or run.id, seed),
                ImportOptions(dataset.record.unit),
            )
            return store(source, name, options, inherited | {"lineage": lineage})[0]
