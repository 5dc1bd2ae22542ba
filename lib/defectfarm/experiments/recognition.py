"""The unit of `compare` that trains and scores one recogniser."""

from functools import cached_property

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

from defectfarm.data import images, lineage
from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.rarity import good_and_defective
from defectfarm.evaluation.detection import detection_scores
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.thresholds import alarm_threshold
from defectfarm.experiments.augmentations import STORED, Examples, parts
from defectfarm.experiments.compare import CompareJob, RecogniserUnit
from defectfarm.experiments.job import Outcome
from defectfarm.experiments.rare import GENERATOR
from defectfarm.experiments.scoring import HELD_OUT
from defectfarm.models.catalogue import RECOGNISER, build
from defectfarm.models.classifier import Shape
from defectfarm.models.devices import channels_last
from defectfarm.models.lesson import Lesson, Training
from defectfarm.models.randomness import random_stream
from defectfarm.models.recognisers import RECOGNISERS
from defectfarm.models.recognisers.base import Recogniser
from defectfarm.models.recognisers.clusters import Clusters
from defectfarm.models.recognisers.patches import PatchRecogniser
from defectfarm.models.worker import Worker
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports.overlays import heat_overlay
from defectfarm.synthesis import remedies
from defectfarm.synthesis.making import make
from defectfarm.synthesis.networks import Translator
from defectfarm.workspace.runs import Run

_PAPER_TEST_SHARE = 0.3
_HEATMAPS = 8


class Recognition:
    """One recogniser with one augmentation, on one draw of real defects."""

    def __init__(
        self, job: CompareJob, unit: RecogniserUnit, dataset: Dataset, worker: Worker, run: Run
    ) -> None:
        self.job, self.unit, self.dataset, self.worker, self.run = job, unit, dataset, worker, run
        self.view = job.view(dataset, unit)
        self.draw = job.draw(self.view, unit.seed)
        self.preprocessing = job.preprocessing(dataset, RECOGNISERS[unit.recogniser].usual_size)
        self.pixels = torch.from_numpy(dataset.pixels(self.preprocessing))
        self.classes = [job.good, "defective" if job.good != "defective" else "other"]
        model = build(
            RECOGNISER + unit.recogniser,
            Shape.of(self.preprocessing, self.classes),
            unit.seed,
            worker.device,
        )
        assert isinstance(model, Recogniser)
        self.model = model
        self.model.load_pretrained()
        self.uses = parts(unit.augmentation)
        self.false_alarm_rate: float | None = None
        self._good_margins: dict[str, Floats] = {}
        """By split, where setting the threshold has scored its good images already."""

    def outcome(self) -> Outcome:
        if self.unit.paper_protocol:
            return self._under_the_papers_protocol()
        examples = self._fit(
            self.draw.defective, [self._generated(v) for v in self.job.variants(*self.uses)]
        )
        margins = pd.concat([self._margins(split) for split in HELD_OUT])
        scores = {
            split: detection_scores(rows.margin.to_numpy(), rows.defective.to_numpy())
            for split, rows in margins.groupby("split")
            if rows.defective.nunique() == 2
        }
        tables = {
            "margins": margins,
            "added": pd.DataFrame({"added": [len(examples.added_defective)]}),
        }
        if self.unit.seed == self.job.seed and not self.unit.fold:
            tables |= self._pictures(examples, margins[margins.split == "test"])
        card = ModelCard(
            model=RECOGNISER + self.unit.recogniser,
            preprocessing=self.preprocessing,
            classes=self.classes,
            scores=scores,
            catch_all=self.classes[1],
            false_alarm_rate=self.false_alarm_rate,
        )
        validation, model = scores.get("validation", {}), TrainedModel(self.model, card)
        score, details = (
            validation.get(self.job.measure),
            {"false_alarm_rate": self.false_alarm_rate},
        )
        return Outcome(self._named(tables), model, score, validation, details)

    def _under_the_papers_protocol(self) -> Outcome:
        """Splits after synthesis, so the test defects are the generator's own and those it saw."""
        job, rng = self.job, np.random.default_rng(self.unit.seed)
        variant = (job.variants(*self.uses) or job.variants(*job.augmentations))[-1]
        made = self._generated(variant)
        tested_made, kept_made = np.split(
            rng.permutation(len(made)), [round(_PAPER_TEST_SHARE * len(made))]
        )
        tested_real, kept_real = np.split(
            self.draw.defective, [round(_PAPER_TEST_SHARE * len(self.draw.defective))]
        )
        self._fit(kept_real, [made[kept_made.tolist()]] if job.variants(*self.uses) else [])
        defects = torch.cat(
            [self._describe(tested_real), self._describe_all(made[tested_made.tolist()])]
        )
        good = rng.permutation(good_and_defective(self.view, "test", job.good)[0])[: len(defects)]
        margins = {
            "split": "paper",
            "row": np.concatenate([good, tested_real, np.full(len(tested_made), -1)]),
            "defective": np.repeat([False, True], [len(good), len(defects)]),
            "margin": self.model.margins(torch.cat([self._describe(good), defects])),
        }
        return Outcome(self._named({"margins": pd.DataFrame(margins)}))

    def _fit(self, real_rows: Rows, generated: list[Tensor]) -> Examples:
        job, model = self.job, self.model
        added_good, added_defective = self._added(self._crops(real_rows), generated)
        examples = Examples(
            self._describe(self.draw.good),
            self._describe(real_rows),
            self._describe_all(added_good),
            self._describe_all(added_defective),
        )
        balanced = not set(self.uses) <= {"none", "class_weights"}
        rows, labels = examples.rows_and_labels(balanced, job.real_share)
        chosen = {"class_weights": "class_weights" in self.uses, "augment": "classic" in self.uses}
        settings = Training(**job.model_dump(include=set(Training.model_fields)) | chosen)

        def on_progress(done: int, total: int) -> None:
            self.worker.progress(f"step {done} of {total}", done / total)

        model.fit(
            Lesson(examples.stacked(), rows, labels, settings, self.unit.seed, None, on_progress),
            self.worker,
        )
        if model.takes_threshold:
            good = good_and_defective(self.view, "validation", job.good)[0]
            blocks = self.view.table.block.to_numpy()[good]
            found = alarm_threshold(scores := self._margins_of(good), blocks, job.false_alarm_rate)
            self._good_margins["validation"] = scores - found.score
            model.threshold += found.score
            self.false_alarm_rate = found.false_alarm_rate
        return examples

    def _added(self, real: Tensor, generated: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The good and the defective crops that the augmentation adds."""
        job, stream = self.job, random_stream(self.unit.seed, 2)
        good, defective = [real[:0]], [real[:0], *generated]
        if STORED in self.uses:
            sets = job.stored_sets(self.view, self.unit.seed)
            stored = lineage.synthetic_pixels(sets, self.preprocessing)
            defective.append(torch.from_numpy(stored).to(real.device))
        if "paste" in self.uses:
            pasted = remedies.paste(
                self._good, real, job.synthetic_images, stream, job.is_centred(self.view)
            )
            good.append(pasted[0])
            defective.append(pasted[1])
        if "classic" in self.uses and not self.model.augments_itself:
            for crops, originals in ((good, self._good), (defective, real)):
                crops.append(remedies.classic(originals, job.synthetic_images, stream, job.turns))
        return torch.cat(good), torch.cat(defective)

    def _generated(self, variant: str) -> Tensor:
        """What this draw's generators make of its good images, less what fails the checks."""
        job, view, seed = self.job, self.view, self.unit.seed
        settings = job.generator_settings(variant)
        region, kept = job.region(view, settings), []
        for unit in job.generator_units(self.dataset, self.unit, variant):
            maker = Translator(
                self.preprocessing.channels, settings.width, settings.blocks, region.window()
            )
            folder = self.run.unit_folder(unit.name)
            maker.load_state_dict(safetensors.torch.load((folder / GENERATOR).read_bytes()))
            good = self._crops((folder / "sources.parquet").read_table().row.to_numpy(copy=True))
            real = self._crops(job.by_class(view, seed)[unit.label])
            count = job.share_of_images(view, seed, unit.label)
            kept.append(
                make(channels_last(maker, good.device), region, good, real, count, job.turns).kept
            )
        return torch.cat(kept)

    @cached_property
    def _good(self) -> Tensor:
        return self._crops(self.draw.good)

    def _crops(self, rows: Rows) -> Tensor:
        return self.pixels[torch.from_numpy(rows)].to(self.worker.device)

    def _describe(self, rows: Rows) -> Tensor:
        return self.model.describe(self.pixels, rows, self.job.precision, self.worker)

    def _describe_all(self, crops: Tensor) -> Tensor:
        return self.model.describe(crops, np.arange(len(crops)), self.job.precision, self.worker)

    def _margins_of(self, rows: Rows) -> Floats:
        self.worker.progress("scoring", None)
        parts = np.array_split(rows, 1 + len(rows) // 1024)
        return np.concatenate([self.model.margins(self._describe(part)) for part in parts])

    def _margins(self, split: str) -> pd.DataFrame:
        good, defective = good_and_defective(self.view, split, self.job.good)
        table = pd.DataFrame({"split": split, "row": np.concatenate([good, defective])})
        table["defective"] = table.index >= len(good)
        of_good = (
            self._good_margins[split] if split in self._good_margins else self._margins_of(good)
        )
        table["margin"] = np.concatenate([of_good, self._margins_of(defective)])
        return table

    def _pictures(self, examples: Examples, test: pd.DataFrame) -> dict[str, pd.DataFrame]:
        if isinstance(self.model, Clusters):
            _, labels = examples.rows_and_labels(False, 0)
            return {
                "pca": self.model.principal_components(examples.stacked()).assign(
                    defective=labels > 0
                )
            }
        if not isinstance(self.model, PatchRecogniser) or test.empty:
            return {}
        ranked = test.sort_values("margin", ascending=False)
        defects, good = ranked[ranked.defective], ranked[~ranked.defective]
        spread = np.unique(
            np.linspace(0, len(defects) - 1, min(len(defects), 2 * _HEATMAPS)).astype(int)
        )
        shown = pd.concat([defects.iloc[spread], good[:_HEATMAPS]])
        rows = shown.row.to_numpy(copy=True)
        with torch.no_grad():
            heat = self.model.heat(self.model.features(self._describe(rows))).cpu().numpy()
        overlays = map(heat_overlay, self.pixels[rows].numpy(), heat)
        return {"where": shown.assign(file=[images.encode(overlay) for overlay in overlays])}

    def _named(self, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        names = {"recogniser": self.unit.recogniser, "augmentation": self.unit.augmentation}
        return {key: table.assign(**names) for key, table in tables.items()}
