"""The tables of pictures that a detector's first seed adds to the report."""

import numpy as np
import pandas as pd
import torch

from defectfarm.data import images
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.experiments.compare.augmentations import Examples
from defectfarm.experiments.rare import sample_strips
from defectfarm.models.anomaly.clusters import Clusters
from defectfarm.models.anomaly.patches import PatchDetector
from defectfarm.synthesis.cyclegan.training import SAMPLES
from defectfarm.training.context import TrainContext
from defectfarm.training.crops import Crops

_HEATMAPS = 8


def last_added(examples: Examples, caption: str, cut: Preprocessing) -> pd.DataFrame:
    defects = np.arange(examples.good, len(examples.crops))
    rows = {"real defects": defects[: examples.real], caption: defects[::-1][: examples.added]}
    return sample_strips({k: examples.crops[own[:SAMPLES].copy()] for k, own in rows.items()}, cut)


def cluster_points(model: Clusters, examples: Examples, context: TrainContext) -> pd.DataFrame:
    rows, labels = examples.rows_and_labels(False, 0)
    return model.principal_components(examples.crops, rows, context).assign(defective=labels > 0)


@torch.no_grad()
def heatmaps(
    model: PatchDetector,
    crops: Crops,
    cut: Preprocessing,
    test: pd.DataFrame,
    context: TrainContext,
) -> pd.DataFrame:
    """Of defects from the clearest to the faintest, and of the most suspect good images."""
    from defectfarm.reports.detection_plots import heat_overlay  # most units draw nothing

    ranked = test.sort_values("margin", ascending=False)
    defects, good = ranked[ranked.defective], ranked[~ranked.defective]
    spread = np.linspace(0, len(defects) - 1, min(len(defects), 2 * _HEATMAPS)).astype(int)
    shown = pd.concat([defects.iloc[np.unique(spread)], good[:_HEATMAPS]])
    rows = shown.row.to_numpy(copy=True)
    heat = model.heat(torch.cat([*model.feature_batches(crops, rows, context)])).cpu().numpy()
    overlays = map(heat_overlay, cut.by_view(crops[rows].cpu().numpy())[0], heat)
    return shown.assign(file=[images.encode(overlay) for overlay in overlays])
