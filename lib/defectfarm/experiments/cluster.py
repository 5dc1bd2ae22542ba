"""`cluster`: with no labels at all, k-means finds two clusters and the user names them."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from defectfarm.data.defects import defect_names
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset, shuffled
from defectfarm.errors import UserError
from defectfarm.experiments.job import Job, Outcome, Unit
from defectfarm.models.anomaly.clusters import Clusters
from defectfarm.models.registry import (
    CLUSTERS_PREFIX,
    DETECTOR_PREFIX,
    DETECTORS,
    build,
    model_class,
    names_a_model,
)
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.trained import TrainedModel
from defectfarm.reports.galleries import defect_gallery
from defectfarm.reports.page import Report, Section
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import JoinedCrops
from defectfarm.training.inputs import FitInputs, Shape
from defectfarm.wording import counted
from defectfarm.workspace.runs import Run

_SHOWN = 24


class ClusterJob(Job):
    aliases = {"model": "recogniser"}
    fixed_model_keys = {"class_weights"}

    kind: Literal["cluster"] = "cluster"
    seeds: int = Field(1, ge=1, le=1)
    """One, since names hold only for the clusters that were looked at."""
    recogniser: Annotated[str, names_a_model(CLUSTERS_PREFIX)] = "vgg16_kmeans"
    """Whose features are clustered: `vgg16_kmeans`, `autoencoder_kmeans`, `timm/NAME` or
    `package.module:Class`. The key `model` means the same."""
    images: int = Field(4000, ge=3)
    """The most images to draw from the train split."""
    names: Annotated[list[str], Field(min_length=2, max_length=2)] = ["first", "second"]
    """Look at the report, then run again with the two clusters' names, in its order."""

    def model_names(self) -> list[str]:
        prefix = DETECTOR_PREFIX if self.recogniser in DETECTORS else CLUSTERS_PREFIX
        return [prefix + self.recogniser]

    def preprocessing(self, dataset: Dataset, usual_size: int = 0) -> Preprocessing:
        return super().preprocessing(dataset, model_class(*self.model_names()).usual_size)

    def check(self, dataset: Dataset) -> None:
        model_class(*self.model_names()).check(self.recogniser, self.preprocessing(dataset).size)
        if len(dataset.rows("train")) < 3:
            raise UserError(f"{dataset.title} has too few images in its train split to cluster.")
        if self.names[0] == self.names[1]:
            raise UserError("The two clusters need different names.")

    def run_unit(self, unit: Unit, dataset: Dataset, context: TrainContext, run: Run) -> Outcome:
        [name], preprocessing = self.model_names(), self.preprocessing(dataset)
        shape = Shape.of(preprocessing, self.names)
        model = build(name, shape, self.model_values(), unit.seed, context.device)
        assert isinstance(model, Clusters)
        model.load_pretrained()
        rows = shuffled(dataset.rows("train"), unit.seed)[: self.images]
        crops, every = (
            JoinedCrops([(context.crops(dataset, preprocessing), rows)]),
            np.arange(len(rows)),
        )
        model.fit(FitInputs(crops, every, np.zeros_like(rows), unit.seed), context)
        card = ModelCard(model=name, preprocessing=preprocessing, classes=self.names, scores={})
        points = model.principal_components(crops, every, context).assign(row=rows)
        return Outcome({"pca": points}, TrainedModel.of(model, card))

    def summarise(self, run: Run, dataset: Dataset) -> Report:
        from defectfarm.reports.detection_plots import pca_picture  # workers need no plotting

        points = self.gather(run, dataset, "pca")
        points["cluster"] = np.array(self.names)[points.flagged.astype(int)]
        found = dataset.table.loc[points.row, ["id", "image"]].assign(
            cluster=points.cluster.to_numpy()
        )
        (run.folder / "clusters.parquet").write_table(found)
        preprocessing = self.preprocessing(dataset)
        sections = [
            Section("Clusters", [pca_picture(points, {"cluster": "cluster"}, "The train split.")])
        ]
        sizes = {name: int((points.cluster == name).sum()) for name in self.names}
        for name in self.names:
            rows = points.row[points.cluster == name][:_SHOWN].to_numpy()
            gallery = defect_gallery(
                dataset, preprocessing, rows, defect_names(dataset.table.iloc[rows])
            )
            sections.append(Section(f"A random sample of {name}", [gallery]))
        shares = [f"{counted(size, 'image')} in {name}" for name, size in sizes.items()]
        verdict = [
            f"k-means put {' and '.join(shares)}.",
            "No label was used, so the clusters need not be good and defective. If they are, run "
            "the job again with names=[good,defective] in the order shown, and promote it.",
        ]
        return Report(f"Clusters of {dataset.title}", verdict, sections, {"clusters": sizes})
