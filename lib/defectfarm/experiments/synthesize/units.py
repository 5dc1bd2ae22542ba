"""The units of `synthesize`: one transplants every class, or one trains a CycleGAN for each."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from defectfarm.data import images
from defectfarm.data.defects import view_column
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Rows
from defectfarm.experiments.job import Outcome
from defectfarm.experiments.rare import GENERATOR, Draw, few_enough, sample_strips
from defectfarm.registry.trained import to_safetensors
from defectfarm.synthesis import checks, kid
from defectfarm.synthesis.checks import Made
from defectfarm.synthesis.cyclegan import quality
from defectfarm.synthesis.cyclegan.sampling import make
from defectfarm.synthesis.cyclegan.training import SAMPLES
from defectfarm.synthesis.transplant.grafts import transplant
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops
from defectfarm.training.devices import random_stream
from defectfarm.training.tensors import as_pixels, resized

OBJECTIVES = ("kid", "kept")

Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Synthesis:
    draw: Draw
    cut: Preprocessing
    context: TrainContext

    @cached_property
    def _crops(self) -> Crops:
        return self.context.crops(self.draw.dataset, self.cut)

    def by_transplant(self) -> Outcome:
        if self.context.rank > 0:
            return Outcome({})
        draw, good_rows = self.draw, few_enough(self.draw.good, self._crops)
        good, stream = self._crops[good_rows], random_stream(draw.seed, 2)
        restorer, classes = draw.train_restorer(good, self.cut, self.context), []
        for label, rows in draw.by_class.items():
            real, count = self._crops[rows], draw.images_to_make(label)
            made = transplant(
                restorer, good, real, count, stream, draw.stretch, draw.config.step.turns
            )
            alone = resized(restorer.defects_alone(real[:SAMPLES]), self.cut.size)
            strips = {"the defects alone": as_pixels(0.5 + alone / 2)}
            no_cycle = dict.fromkeys(quality.MEASURES, torch.nan)
            classes.append(
                self._tables(label, made, good_rows, strips, no_cycle, kid.flat_thumbnails)
            )
        tables = {name: pd.concat(one[name] for one in classes) for name in classes[0]}
        return Outcome(tables, validation=_validation(tables["metrics"]))

    def by_cyclegan(self, label: int) -> Outcome:
        draw, config = self.draw, self.draw.config
        gan, log, good_rows = draw.train_generator(config.generator, label, self.cut, self.context)
        if self.context.rank > 0:
            return Outcome({})
        good, real = self._crops[good_rows], self._crops[draw.by_class[label]]
        count = draw.images_to_make(label)
        made = make(gan.averaged[1], gan.region, good, real, count, config.step.turns)
        strips = {"good images": good} | {f"after {n:,} pairs": s for n, s in log.samples.items()}
        features = partial(quality.vgg_features, gan) if gan.settings.beta else kid.flat_thumbnails
        cycle = quality.cycle_quality(gan, good)
        tables = self._tables(label, made, good_rows, strips, cycle, features)
        tables["losses"] = pd.DataFrame(log.losses).assign(label=draw.dataset.record.classes[label])
        return Outcome(
            tables,
            validation=_validation(tables["metrics"]),
            details={"weight_sums": log.weight_sums},
            files={GENERATOR: to_safetensors(gan.averaged[1].state_dict())},
        )

    def _tables(
        self,
        label: int,
        made: Made,
        good_rows: Rows,
        strips: dict[str, Tensor],
        cycle: dict[str, float],
        features: kid.Features,
    ) -> Tables:
        dataset, cut = self.draw.dataset, self.cut
        real, held_out = self._crops[self.draw.by_class[label]], dataset.labelled("validation")
        unseen = self._crops[held_out[dataset.labels[held_out] == label]]
        reference = unseen if len(unseen) >= 2 else real
        metrics: dict[str, Any] = {
            "real_defects": len(real),
            **{name: int((made.outcomes == name).sum()) for name in checks.OUTCOMES},
            "variety": checks.variety(*map(checks.thumbnails, (made.crops, made.originals))),
            **cycle,
            "kid": kid.kernel_distance(made.crops, reference, features),
            "kid_of_good": kid.kernel_distance(made.originals, reference, features),
            "kid_against": "validation" if reference is unseen else "train",
        }
        frames = cut.by_view(cut.to_source_depth(made.crops.cpu().numpy(), dataset.record.depth))
        files = {
            view_column("file", view): [*map(images.encode, of_view)]
            for view, of_view in zip(cut.views, frames, strict=True)
        }
        sources = dataset.table.id.to_numpy()[good_rows[made.sources]]
        stored = {"sources of the stored images": made.kept_originals, "as stored": made.kept}
        tables = {
            "metrics": pd.DataFrame([metrics]),
            "samples": sample_strips({"real defects": real} | strips | stored, cut),
            "images": pd.DataFrame({"source": sources, "outcome": made.outcomes, **files}),
        }
        return {key: t.assign(label=dataset.record.classes[label]) for key, t in tables.items()}


def _validation(metrics: pd.DataFrame) -> dict[str, float]:
    scored = metrics[metrics.kid_against == "validation"]
    return {name: float(scored[name].mean()) for name in OBJECTIVES if len(scored)}
