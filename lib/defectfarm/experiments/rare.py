"""What `synthesize` and `compare` share: a draw of few real defects, and a generator on them."""

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from defectfarm.data import images, rarity
from defectfarm.data.datasets import Dataset, Rows
from defectfarm.errors import UserError, suggestion
from defectfarm.experiments.job import Job
from defectfarm.models.lesson import Style
from defectfarm.models.pretrained import VGG16, weights_file
from defectfarm.models.worker import Worker
from defectfarm.synthesis import training
from defectfarm.synthesis.cyclegan import CycleGan
from defectfarm.synthesis.matching import likest_first
from defectfarm.synthesis.region import Region
from defectfarm.synthesis.settings import Generator
from defectfarm.synthesis.training import SAMPLES

GENERATOR = "generator.safetensors"


class RareDefectJob(Style, Job):
    good: str = "good"
    """The class of good images. Every other class is a defect."""
    real_defects: int | None = Field(None, ge=0)
    """How many to draw from the train split, anew for each seed. Unset, all."""
    good_images: int = Field(4000, ge=2)
    """The most good images to draw from the train split."""
    synthetic_images: int = Field(400, ge=1, le=100_000)
    """How many defects to make."""
    generator: Generator = Generator()
    """The CycleGAN."""

    def draw(self, dataset: Dataset, seed: int) -> rarity.Draw:
        return rarity.draw(dataset, self.good, self.good_images, self.real_defects, seed)

    def by_class(self, dataset: Dataset, seed: int) -> dict[int, Rows]:
        """The drawn defects of each class, which get a generator of their own."""
        rows = self.draw(dataset, seed).defective
        labels = dataset.labels[rows]
        return {label: rows[labels == label] for label in sorted(set(labels.tolist()))}

    def share_of_images(self, dataset: Dataset, seed: int, label: int) -> int:
        classes = list(self.by_class(dataset, seed))
        return len(range(classes.index(label), self.synthetic_images, len(classes))) or 1

    def is_centred(self, dataset: Dataset) -> bool:
        preprocessing = self.preprocessing(dataset)
        return preprocessing.needs_position and preprocessing.crop is not None

    def region(self, dataset: Dataset, settings: Generator) -> Region:
        return Region.of(settings, self.is_centred(dataset))

    def train_generator(
        self, dataset: Dataset, settings: Generator, label: int, seed: int, worker: Worker
    ) -> tuple[CycleGan, training.Log, Rows]:
        """Also returns the good rows that it started from."""
        pixels = dataset.pixels(dataset.preprocessing(self.crop, settings.size))
        region, sources = self.region(dataset, settings), self.draw(dataset, seed).good
        real = torch.from_numpy(pixels[self.by_class(dataset, seed)[label]])
        if settings.likest:
            order = likest_first(torch.from_numpy(pixels[sources]), real, region, self.turns)
            sources = sources[np.isin(np.arange(len(sources)), order[: settings.likest].numpy())]
        gan = CycleGan(settings, region, pixels.shape[3], seed, worker, self)
        good = torch.from_numpy(pixels[sources]).to(worker.device)
        return gan, training.train(gan, good, real.to(worker.device), seed), sources

    def check_draw(self, dataset: Dataset) -> None:
        if self.good not in dataset.record.classes:
            raise UserError(
                f"{dataset.title} has no class {self.good!r}. Name its good class with good=NAME. "
                + suggestion(self.good, dataset.record.classes)
            )
        good, defective = rarity.good_and_defective(dataset, "train", self.good)
        if len(good) < 2:
            raise UserError(f"{dataset.title} has {len(good)} good images to train on.")
        if len(defective) < (self.real_defects or 0):
            raise UserError(
                f"real_defects is {self.real_defects}, and {dataset.title} has {len(defective)} "
                "to train on. Lower it, or set real_defects=null for all."
            )

    def check_generator(self, dataset: Dataset, settings: Generator) -> None:
        if not len(self.draw(dataset, self.seed).defective):
            raise UserError("A generator needs at least one real defect to learn from.")
        if settings.beta:
            weights_file(VGG16)


def sample_strips(rows: dict[str, Tensor]) -> pd.DataFrame:
    """For the report: each caption's first few crops, side by side in one image file."""
    rows = {caption: crops for caption, crops in rows.items() if len(crops)}
    strips = [torch.cat(list(crops[:SAMPLES]), 1).cpu().numpy() for crops in rows.values()]
    return pd.DataFrame({"caption": list(rows), "file": [images.encode(strip) for strip in strips]})
