"""`synthesize`: a CycleGAN for each defect class, and a data set of what passes the checks."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import AfterValidator

from defectfarm.data import images
from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.description import Lineage
from defectfarm.data.generated import write_samples
from defectfarm.data.importing import Terms, store
from defectfarm.data.lineage import labels_by_id
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.sources import read_sources
from defectfarm.errors import UserError, suggestion
from defectfarm.experiments.job import Outcome, Unit
from defectfarm.experiments.rare import GENERATOR, RareDefectJob, sample_strips
from defectfarm.models.worker import Worker
from defectfarm.registry.trained import to_safetensors
from defectfarm.reports.page import Report
from defectfarm.settings import Names
from defectfarm.synthesis import checks, quality
from defectfarm.synthesis.making import make
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name

_ARM = "class"


class SynthesizeJob(RareDefectJob):
    executor = "train"
    objective_names = ("kid", "kept")

    kind: Literal["synthesize"] = "synthesize"
    classes: Names | None = None
    """The defect classes to make more of. Unset, all."""
    save_as: Annotated[str, AfterValidator(lambda name: checked_name(name, "data set"))] | None = (
        None
    )
    """The new data set's name; with several seeds, `-seedN` is added. Unset, the run's id."""

    def preprocessing(self, dataset: Dataset, usual_size: int = 0) -> Preprocessing:
        """`size` is that of the stored images, which may be larger than the networks'."""
        return super().preprocessing(dataset, self.generator.size)

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if self.promote_as:
            raise UserError("`synthesize` makes images and no model, so remove promote_as.")
        self.check_draw(dataset)
        self.check_generator(dataset, self.generator)
        for seed in self.seed_numbers:
            drawn = [dataset.record.classes[label] for label in self.by_class(dataset, seed)]
            for name in set(self.classes or ()) - set(drawn):
                raise UserError(f"Seed {seed} drew no defect {name!r}. {suggestion(name, drawn)}")
            if self.save_as and Dataset.exists(name := self._name(self.save_as, seed)):
                raise UserError(f"A data set is already named {name!r}. Change save_as.")

    def usual_objective(self) -> dict[str, Literal["max", "min"]]:
        return {"kid": "min"}

    def by_class(self, dataset: Dataset, seed: int) -> dict[int, Rows]:
        wanted = self.classes or dataset.record.classes
        drawn = super().by_class(dataset, seed).items()
        return {label: rows for label, rows in drawn if dataset.record.classes[label] in wanted}

    def units(self, dataset: Dataset) -> list[Unit]:
        return [
            Unit(seed, f"{_ARM}{label}")
            for seed in self.seed_numbers
            for label in self.by_class(dataset, seed)
        ]

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker, run: Run) -> Outcome:
        label, preprocessing = int(unit.arm.removeprefix(_ARM)), self.preprocessing(dataset)
        gan, log, good_rows = self.train_generator(
            dataset, self.generator, label, unit.seed, worker
        )
        if worker.rank > 0:
            return Outcome({})
        pixels, held_out = dataset.pixels(preprocessing), dataset.labelled("validation")
        good, real, unseen = (
            torch.from_numpy(pixels[rows]).to(worker.device)
            for rows in (
                good_rows,
                self.by_class(dataset, unit.seed)[label],
                held_out[dataset.labels[held_out] == label],
            )
        )
        count = self.share_of_images(dataset, unit.seed, label)
        made = make(gan.averaged[1], gan.region, good, real, count, self.turns)
        reference = unseen if len(unseen) >= 2 else real
        metrics: dict[str, Any] = {
            "real_defects": len(real),
            **{name: int((made.outcomes == name).sum()) for name in checks.OUTCOMES},
            "variety": checks.variety(
                checks.thumbnails(made.crops), checks.thumbnails(made.originals)
            ),
            **quality.cycle_quality(gan, good),
            "kid": quality.kernel_distance(gan, made.crops, reference),
            "kid_of_good": quality.kernel_distance(gan, made.originals, reference),
            "kid_against": "validation" if reference is unseen else "train",
        }
        frames = (
            preprocessing.to_source_depth(crop, dataset.record.depth)
            for crop in made.crops.cpu().numpy()
        )
        strips = {"good images": good} | {f"after {n:,} pairs": s for n, s in log.samples.items()}
        tables = {
            "metrics": pd.DataFrame([metrics]),
            "losses": pd.DataFrame(log.losses),
            "samples": sample_strips(strips | {"as stored": made.kept, "real defects": real}),
            "images": pd.DataFrame(
                {
                    "source": dataset.table.id.to_numpy()[good_rows[made.sources]],
                    "outcome": made.outcomes,
                    "file": [images.encode(frame) for frame in frames],
                }
            ),
        }
        name = dataset.record.classes[label]
        return Outcome(
            {key: table.assign(label=name) for key, table in tables.items()},
            validation={key: metrics[key] for key in self.objective_names if reference is unseen},
            details={"weight_sums": log.weight_sums},
            files={GENERATOR: to_safetensors(gan.averaged[1].state_dict())},
        )

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        from defectfarm.reports.synthesis import synthesis_report  # workers need no plotting

        metrics, losses, samples, made = (
            self.gather(run, dataset, name).drop(columns="arm")
            for name in ("metrics", "losses", "samples", "images")
        )
        (run.folder / "metrics.parquet").write_table(metrics)
        (run.folder / "losses.parquet").write_table(losses)
        stored = [
            self._store(rows, run, dataset, seed).record.name
            for seed, rows in made[made.outcome == checks.KEPT].groupby("seed")
        ]
        return synthesis_report(dataset, self.generator, metrics, losses, samples, stored)

    def _name(self, stem: str, seed: int) -> str:
        return stem + (f"-seed{seed}" if self.seeds > 1 else "")

    def _store(self, made: pd.DataFrame, run: Run, dataset: Dataset, seed: int) -> Dataset:
        seen = np.concatenate(
            [self.draw(dataset, seed).good, *self.by_class(dataset, seed).values()]
        )
        lineage = Lineage(
            run=run.id,
            dataset=dataset.record.name,
            preprocessing=self.preprocessing(dataset),
            saw=labels_by_id(dataset, seen),
        )
        inherited = dataset.record.model_dump(include={"channels", "depth", "levels"})
        made = made.drop_duplicates("file")
        samples = (
            (images.decode(row.file), {"label": row.label, "split": "train", "source": row.source})
            for row in made.itertuples()
        )
        with tempfile.TemporaryDirectory() as folder:
            source = read_sources([write_samples(samples, Path(folder))])
            name, terms = self._name(self.save_as or run.id, seed), Terms(dataset.record.unit)
            return store(source, name, terms, inherited | {"lineage": lineage})[0]
