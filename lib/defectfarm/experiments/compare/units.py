"""The units of `compare`: one trains a generator, and the other trains and scores a detector."""

from dataclasses import replace

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.store.folds import good_and_defective
from defectfarm.data.store.lineage import whole_frames
from defectfarm.evaluation.detection import detection_scores, method_name
from defectfarm.evaluation.metrics import Floats
from defectfarm.evaluation.thresholds import alarm_threshold
from defectfarm.experiments.compare import pictures
from defectfarm.experiments.compare.augmentations import (
    SCRATCHES,
    STORED,
    TRANSPLANT,
    Examples,
    parts,
)
from defectfarm.experiments.compare.plan import ComparisonPlan, DetectorUnit, GeneratorUnit
from defectfarm.experiments.job import Outcome
from defectfarm.experiments.rare import GENERATOR, Draw, few_enough, sample_strips
from defectfarm.experiments.scoring import HELD_OUT
from defectfarm.models.anomaly.base import AnomalyDetector
from defectfarm.models.anomaly.clusters import Clusters
from defectfarm.models.anomaly.patches import PatchDetector
from defectfarm.models.registry import DETECTOR_PREFIX, build
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import FOR_PROMOTION, TrainedModel, to_safetensors
from defectfarm.synthesis import baselines
from defectfarm.synthesis.cyclegan.networks import Generator
from defectfarm.synthesis.cyclegan.region import Region
from defectfarm.synthesis.cyclegan.sampling import make
from defectfarm.synthesis.transplant.grafts import ANY_DEFECT, scratched, transplant
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import ArrayCrops, Crops, JoinedCrops
from defectfarm.training.devices import channels_last, random_stream
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.workspace.runs import Run

_PAPER_TEST_SHARE = 0.3


def train_generator(
    job: ComparisonPlan, unit: GeneratorUnit, dataset: Dataset, context: TrainContext
) -> Outcome:
    settings, draw = job.generator_settings(unit.variant), job.draw(dataset, unit)
    cut = dataset.preprocessing(job.crop, settings.size, job.views)
    gan, log, sources = draw.train_generator(settings, unit.label, cut, context)
    pixels = dataset.pixels(cut)
    strips = {
        "good images": torch.from_numpy(pixels[sources]),
        unit.variant: log.samples[max(log.samples)],
        f"real {dataset.record.classes[unit.label]}": torch.from_numpy(
            pixels[draw.by_class[unit.label]]
        ),
    }
    return Outcome(
        {"samples": sample_strips(strips, cut), "sources": pd.DataFrame({"row": sources})},
        files={GENERATOR: to_safetensors(gan.averaged[1].state_dict())},
    )


class Detection:
    """One anomaly detector with one augmentation, on one draw of real defects."""

    def __init__(
        self,
        job: ComparisonPlan,
        unit: DetectorUnit,
        dataset: Dataset,
        context: TrainContext,
        run: Run,
        draw: Draw,
    ) -> None:
        self.job, self.unit, self.dataset, self.context, self.run = job, unit, dataset, context, run
        self.draw, self.uses = draw, parts(unit.augmentation)
        self.name, good = DETECTOR_PREFIX + unit.recogniser, job.rare.good
        self.preprocessing, settings = job.detector_input(dataset, unit.recogniser)
        self.crops = context.crops(dataset, self.preprocessing)
        self.classes = [good, "defective" if good != "defective" else "other"]
        chosen = {"class_weights": "class_weights" in self.uses, "augment": "classic" in self.uses}
        model = build(
            self.name,
            Shape.of(self.preprocessing, self.classes),
            settings | chosen,
            unit.seed,
            context.device,
        )
        assert isinstance(model, AnomalyDetector)
        self.model = model
        self.model.load_pretrained()

    def outcome(self, with_pictures: bool = True) -> Outcome:
        if self.unit.paper_protocol:
            return self._under_the_papers_protocol()
        generated = [self._generated(variant) for variant in self.job.variants(*self.uses)]
        examples = self._fit(self.draw.defective, generated)
        margins = pd.concat([self._scored(split) for split in HELD_OUT])
        held_out = margins[(margins.split == "validation") & ~margins.defective]
        rate = self._set_threshold(held_out)
        margins["margin"] -= float(self.model.threshold)
        scores = {
            split: detection_scores(rows.margin.to_numpy(), rows.defective.to_numpy())
            for split, rows in margins.groupby("split")
            if rows.defective.nunique() == 2
        }
        tables = {"margins": margins, "added": pd.DataFrame({"added": [examples.added]})}
        if with_pictures and self.unit.seed == self.job.seed and not self.unit.fold:
            tables |= self._pictures(examples, margins[margins.split == "test"])
        card = ModelCard(
            model=self.name,
            preprocessing=self.preprocessing,
            classes=self.classes,
            scores=scores,
            catch_all=self.classes[1],
            false_alarm_rate=rate,
        )
        validation, model = scores.get("validation", {}), TrainedModel.of(self.model, card)
        score, details = validation.get(self.job.measure), {"false_alarm_rate": rate}
        return Outcome(self._named(tables), model, score, validation, details)

    def final(self) -> Outcome:
        """Without tables, which hold the comparison alone."""
        outcome = self.outcome(with_pictures=False)
        method = self.unit.recogniser, self.unit.augmentation
        facts = {"method": method_name(method), "real_defects": len(self.draw.defective)}
        return replace(outcome, tables={}, details=outcome.details | facts | {FOR_PROMOTION: True})

    def _under_the_papers_protocol(self) -> Outcome:
        """Splits after synthesis, so the test defects are the generator's own and those it saw."""
        job, rng, real = self.job, np.random.default_rng(self.unit.seed), self.draw.defective
        made = self._generated((job.variants(*self.uses) or job.variants(*job.augmentations))[-1])
        order = rng.permutation(len(made))
        tested_made, kept_made = np.split(order, [round(_PAPER_TEST_SHARE * len(made))])
        tested_real, kept_real = np.split(real, [round(_PAPER_TEST_SHARE * len(real))])
        self._fit(kept_real, [made[kept_made.tolist()]] if job.variants(*self.uses) else [])
        if self.model.takes_threshold:
            held_out = self._scored("validation")
            self._set_threshold(held_out[~held_out.defective])
        defects = len(tested_real) + len(tested_made)
        good = rng.permutation(self._good_and_defective("test")[0])[:defects]
        rows = np.concatenate([good, tested_real])
        tested = JoinedCrops([(self.crops, rows), (ArrayCrops(made), tested_made)])
        margins = {
            "split": "paper",
            "row": np.concatenate([rows, np.full(len(tested_made), -1)]),
            "defective": np.repeat([False, True], [len(good), defects]),
            "margin": self._margins(tested, np.arange(len(tested))),
        }
        return Outcome(self._named({"margins": pd.DataFrame(margins)}))

    def _fit(self, real: Rows, generated: list[Tensor]) -> Examples:
        good, defective = self._added(real, generated)
        joined = JoinedCrops([(self.crops, self.draw.good), *good, (self.crops, real), *defective])
        examples = Examples(joined, len(self.draw.good) + sum(map(len, good)), len(real))
        balanced = not set(self.uses) <= {"none", "class_weights"}
        rows, labels = examples.rows_and_labels(balanced, self.job.real_share)

        def on_progress(done: int, total: int) -> None:
            self.context.progress(f"step {done} of {total}", done / total)

        inputs = FitInputs(joined, rows, labels, self.unit.seed, on_progress=on_progress)
        self.model.fit(inputs, self.context)
        return examples

    def _set_threshold(self, good: pd.DataFrame) -> float | None:
        """From the scores of held-out good images. Returns the false-alarm rate that they show."""
        if not self.model.takes_threshold:
            return None
        blocks = self.dataset.table.block.to_numpy()[good.row]
        found = alarm_threshold(good.margin.to_numpy(), blocks, self.job.false_alarm_rate)
        self.model.threshold += found.score
        return found.false_alarm_rate

    def _added(self, real: Rows, generated: list[Tensor]) -> tuple[list[Crops], list[Crops]]:
        """The good and the defective crops that the augmentation adds."""
        rare, stream, cut = self.job.rare, random_stream(self.unit.seed, 2), self.preprocessing
        good: list[Crops] = []
        defective: list[Crops] = [*map(ArrayCrops, generated)]
        if STORED in self.uses:
            sets = self.job.stored_sets(self.draw)
            defective += [self.context.crops(synthetic, whole_frames(cut)) for synthetic in sets]
        remedies = {"paste", "classic", SCRATCHES, TRANSPLANT} & set(self.uses)
        if "augment" in self.model.Config.known_keys():
            remedies.discard("classic")  # the detector does that itself
        if not remedies:
            return good, defective
        hosts, defects = self.crops[few_enough(self.draw.good, self.crops)], self.crops[real]
        count, turns = rare.synthetic_images, rare.step.turns
        if "paste" in remedies:
            pasted = baselines.paste(hosts, defects, count, stream, cut.is_centred)
            good.append(ArrayCrops(pasted[0]))
            defective.append(ArrayCrops(pasted[1]))
        if "classic" in remedies:
            options = count, stream, turns, len(cut.views)
            good.append(ArrayCrops(baselines.classic(hosts, *options)))
            defective.append(ArrayCrops(baselines.classic(defects, *options)))
        if SCRATCHES in remedies:
            defective.append(ArrayCrops(scratched(cut, hosts, defects, count, stream).kept))
        if TRANSPLANT in remedies:
            restorer = self.draw.train_restorer(hosts, cut, self.context)
            made = transplant(restorer, hosts, defects, count, stream, ANY_DEFECT, turns)
            defective.append(ArrayCrops(made.kept))
        return good, defective

    def _generated(self, variant: str) -> Tensor:
        """What this draw's generators make of its good images, less what fails the checks."""
        settings, turns = self.job.generator_settings(variant), self.job.rare.step.turns
        region, kept = Region.of(settings, self.preprocessing.is_centred), []
        draw = self.job.draw(self.dataset, self.unit)
        for unit in self.job.generator_units(self.dataset, self.unit, variant):
            generator = Generator(
                self.model.shape, settings.width, settings.blocks, region.window()
            )
            folder = self.run.unit_folder(unit.name)
            generator.load_state_dict(safetensors.torch.load((folder / GENERATOR).read_bytes()))
            good = self.crops[(folder / "sources.parquet").read_table().row.to_numpy(copy=True)]
            real, count = self.crops[draw.by_class[unit.label]], draw.images_to_make(unit.label)
            made = make(channels_last(generator, good.device), region, good, real, count, turns)
            kept.append(made.kept)
        return torch.cat(kept)

    def _good_and_defective(self, split: str) -> tuple[Rows, Rows]:
        return good_and_defective(self.draw.dataset, split, self.job.rare.good)

    def _margins(self, crops: Crops, rows: Rows) -> Floats:
        self.context.progress("scoring", None)
        return self.model.margins(crops, rows, self.context)

    def _scored(self, split: str) -> pd.DataFrame:
        good, defective = self._good_and_defective(split)
        table = pd.DataFrame({"split": split, "row": np.concatenate([good, defective])})
        table["defective"] = table.index >= len(good)
        table["margin"] = np.concatenate([self._margins(self.crops, r) for r in (good, defective)])
        return table

    def _pictures(self, examples: Examples, test: pd.DataFrame) -> dict[str, pd.DataFrame]:
        model, cut, found = self.model, self.preprocessing, {}
        if {SCRATCHES, TRANSPLANT} & set(self.uses):
            found["samples"] = pictures.last_added(examples, self.unit.augmentation, cut)
        if isinstance(model, Clusters):
            found["pca"] = pictures.cluster_points(model, examples, self.context)
        if isinstance(model, PatchDetector) and len(test):
            found["where"] = pictures.heatmaps(model, self.crops, cut, test, self.context)
        return found

    def _named(self, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        names = {"recogniser": self.unit.recogniser, "augmentation": self.unit.augmentation}
        return {key: table.assign(**names) for key, table in tables.items()}
