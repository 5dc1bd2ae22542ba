"""`synthesize`: a CycleGAN for each defect class, and a data set of what passes the checks."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import AfterValidator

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
from defectfarm.experiments.rare import GENERATOR, Draw, RareDefectConfig, sample_strips
from defectfarm.registry.trained import to_safetensors
from defectfarm.reports.page import Report
from defectfarm.settings import INLINE, Names
from defectfarm.synthesis import checks, quality
from defectfarm.synthesis.checks import make
from defectfarm.training.context import TrainContext
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import checked_name

_ARM = "class"


class SynthesizeJob(Job):
    data_parallel = True
    objective_names = ("kid", "kept")

    kind: Literal["synthesize"] = "synthesize"
    rare: Annotated[RareDefectConfig, INLINE]
    classes: Names | None = None
    """The defect classes to make more of. Unset, all."""
    save_as: Annotated[str, AfterValidator(lambda name: checked_name(name, "data set"))] | None = (
        None
    )
    """The new data set's name; with several seeds, `-seedN` is added. Unset, the run's id."""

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
        self.draw(dataset, self.seed).check_generator(self.rare.generator)
        for seed in self.seed_numbers:
            drawn = [dataset.record.classes[label] for label in self.draw(dataset, seed).by_class]
            for name in set(self.classes or ()) - set(drawn):
                raise UserError(f"Seed {seed} drew no defect {name!r}. {suggestion(name, drawn)}")
            if self.save_as and Dataset.exists(name := self._name(self.save_as, seed)):
                raise UserError(f"A data set is already named {name!r}. Change save_as.")

    def usual_objective(self) -> dict[str, Literal["max", "min"]]:
        return {"kid": "min"}

    def units(self, dataset: Dataset) -> list[Unit]:
        return [
            Unit(seed, f"{_ARM}{label}")
            for seed in self.seed_numbers
            for label in self.draw(dataset, seed).by_class
        ]

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        label, preprocessing = int(unit.arm.removeprefix(_ARM)), self.preprocessing(dataset)
        draw = self.draw(dataset, unit.seed)
        gan, log, good_rows = draw.train_generator(
            self.rare.generator, label, preprocessing, context
        )
        if context.rank > 0:
            return Outcome({})
        pixels, held_out = dataset.pixels(preprocessing), dataset.labelled("validation")
        good, real, unseen = (
            torch.from_numpy(pixels[rows]).to(context.device)
            for rows in (
                good_rows,
                draw.by_class[label],
                held_out[dataset.labels[held_out] == label],
            )
        )
        count = draw.images_to_make(label)
        made = make(gan.averaged[1], gan.region, good, real, count, self.rare.step.turns)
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
        frames = preprocessing.to_source_depth(made.crops.cpu().numpy(), dataset.record.depth)
        files = {
            view_column("file", view): [images.encode(frame) for frame in of_view]
            for view, of_view in zip(
                preprocessing.views, preprocessing.by_view(frames), strict=True
            )
        }
        strips = {"good images": good} | {f"after {n:,} pairs": s for n, s in log.samples.items()}
        stored = {"sources of the stored images": made.kept_originals, "as stored": made.kept}
        tables = {
            "metrics": pd.DataFrame([metrics]),
            "losses": pd.DataFrame(log.losses),
            "samples": sample_strips(strips | stored | {"real defects": real}, preprocessing),
            "images": pd.DataFrame(
                {
                    "source": dataset.table.id.to_numpy()[good_rows[made.sources]],
                    "outcome": made.outcomes,
                    **files,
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
        return synthesis_report(dataset, self.rare.generator, metrics, losses, samples, stored)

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
