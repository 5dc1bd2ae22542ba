"""`cluster`: with no labels at all, k-means finds two clusters and the user names them."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from defectfarm.data.datasets import Dataset, shuffled
from defectfarm.errors import UserError
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.models.catalogue import RECOGNISER, build
from defectfarm.models.classifier import Shape
from defectfarm.models.lesson import Lesson, Training
from defectfarm.models.pretrained import weights_file
from defectfarm.models.recognisers import RECOGNISERS
from defectfarm.models.recognisers.clusters import Clusters
from defectfarm.models.worker import Worker
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports.page import Gallery, Picture, Report, Section
from defectfarm.workspace.runs import Run

_SHOWN = 24


class ClusterJob(Training, Job):
    kind: Literal["cluster"] = "cluster"
    seeds: int = Field(1, ge=1, le=1)
    """One, since names hold only for the clusters that were looked at."""
    recogniser: Literal["vgg16_kmeans", "autoencoder_kmeans"] = "vgg16_kmeans"
    """Whose features are clustered."""
    images: int = Field(4000, ge=3)
    """The most images to draw from the train split."""
    names: Annotated[list[str], Field(min_length=2, max_length=2)] = ["first", "second"]
    """Look at the report, then run again with the two clusters' names, in its order."""

    def check(self, dataset: Dataset) -> None:
        kind = RECOGNISERS[self.recogniser]
        kind.check_size(self.recogniser, self.preprocessing(dataset, kind.usual_size).size)
        if len(dataset.rows("train")) < 3:
            raise UserError(f"{dataset.title} has too few images in its train split to cluster.")
        if self.names[0] == self.names[1]:
            raise UserError("The two clusters need different names.")
        if kind.backbone_type:
            weights_file(kind.backbone_type.weights)

    def run_unit(self, unit: Unit, dataset: Dataset, worker: Worker, run: Run) -> Outcome:
        preprocessing = self.preprocessing(dataset, RECOGNISERS[self.recogniser].usual_size)
        model = build(
            RECOGNISER + self.recogniser,
            Shape.of(preprocessing, self.names),
            unit.seed,
            worker.device,
        )
        assert isinstance(model, Clusters)
        model.load_pretrained()
        rows = shuffled(dataset.rows("train"), unit.seed)[: self.images]
        pixels = torch.from_numpy(dataset.pixels(preprocessing))
        described = model.describe(pixels, rows, self.precision, worker)
        model.fit(
            Lesson(described, np.arange(len(rows)), np.zeros_like(rows), self, unit.seed), worker
        )
        card = ModelCard(
            model=RECOGNISER + self.recogniser,
            preprocessing=preprocessing,
            classes=self.names,
            scores={},
        )
        points = model.principal_components(described).assign(row=rows)
        return Outcome({"pca": points}, TrainedModel(model, card))

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        from defectfarm.reports.detection_plots import pca_picture  # workers need no plotting

        points = self.gather(run, dataset, "pca")
        points["cluster"] = np.array(self.names)[points.flagged.astype(int)]
        found = dataset.table.loc[points.row, ["id", "image"]].assign(
            cluster=points.cluster.to_numpy()
        )
        (run.folder / "clusters.parquet").write_table(found)
        pixels = dataset.pixels(
            self.preprocessing(dataset, RECOGNISERS[self.recogniser].usual_size)
        )
        sections = [
            Section("Clusters", [pca_picture(points, {"cluster": "cluster"}, "The train split.")])
        ]
        sizes = {name: int((points.cluster == name).sum()) for name in self.names}
        for name in self.names:
            rows = points.row[points.cluster == name][:_SHOWN]
            pictures = [Picture.of_pixels(pixels[row], dataset.table.image[row]) for row in rows]
            sections.append(Section(f"A random sample of {name}", [Gallery(pictures)]))
        verdict = [
            f"k-means put {' and '.join(f'{n:,} images in {name}' for name, n in sizes.items())}.",
            "No label was used, so the clusters need not be good and defective. If they are, run "
            "the job again with names=[good,defective] in the order shown, and promote it.",
        ]
        return Report(f"Clusters of {dataset.title}", verdict, sections, {"clusters": sizes})
