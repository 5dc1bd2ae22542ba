"""The unit of `compare` that trains one generator."""

import pandas as pd
import torch

from defectfarm.data.datasets import Dataset
from defectfarm.experiments.compare import CompareJob, GeneratorUnit
from defectfarm.experiments.job import Outcome
from defectfarm.experiments.rare import GENERATOR, sample_strips
from defectfarm.models.worker import Worker
from defectfarm.registry.trained import to_safetensors


def train_generator(job: CompareJob, unit: GeneratorUnit, view: Dataset, worker: Worker) -> Outcome:
    settings = job.generator_settings(unit.variant)
    gan, log, sources = job.train_generator(view, settings, unit.label, unit.seed, worker)
    pixels = torch.from_numpy(view.pixels(view.preprocessing(job.crop, settings.size)))
    good, real = pixels[sources], pixels[job.by_class(view, unit.seed)[unit.label]]
    name = view.record.classes[unit.label]
    strips = {
        "good images": good,
        unit.variant: log.samples[max(log.samples)],
        f"real {name}": real,
    }
    return Outcome(
        {"samples": sample_strips(strips), "sources": pd.DataFrame({"row": sources})},
        files={GENERATOR: to_safetensors(gan.averaged[1].state_dict())},
    )
