"""The figures of `compare`."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from PIL import Image

from defectfarm.data.images import to_pillow
from defectfarm.data.preprocessing import Pixels
from defectfarm.data.visibility import visible
from defectfarm.evaluation.detection import roc
from defectfarm.evaluation.metrics import Floats
from defectfarm.reports.page import Gallery, Picture
from defectfarm.reports.plots import drawing, panels


def roc_picture(margins: pd.DataFrame) -> Picture:
    names, grid = margins.recogniser.unique(), np.geomspace(0.001, 1, 120)
    colours = {name: f"C{n}" for n, name in enumerate(margins.augmentation.unique())}
    caption = "Recall against false alarms, as a mean over seeds. The scale is logarithmic."
    with panels(caption, len(names)) as figure:
        for axes, name in zip(figure.axes, names, strict=True):
            for augmentation, rows in margins[margins.recogniser == name].groupby(
                "augmentation", sort=False
            ):
                curves = [
                    roc(s.margin.to_numpy(), s.defective.to_numpy())
                    for _, s in rows.groupby("seed")
                ]
                recalls = [
                    found[np.searchsorted(alarms, grid, "right") - 1] for alarms, found in curves
                ]
                axes.semilogx(
                    grid, np.mean(recalls, 0), label=augmentation, color=colours[augmentation]
                )
            axes.set(title=name, xlabel="false alarms", ylabel="recall", ylim=(0, 1.01))
            axes.xaxis.set_major_formatter(PercentFormatter(1, 1))
            axes.xaxis.set_minor_formatter("")
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.25)
        figure.legend()
    return figure.picture


def pca_picture(points: pd.DataFrame, titles: dict[str, str], caption: str) -> Picture:
    """One panel for each column in `titles`, coloured by it."""
    names = sorted(set(points[list(titles)].to_numpy().ravel()), reverse=True)
    with drawing(f"{caption} Two principal components.", len(titles), height=2.8) as figure:
        for axes, (column, title) in zip(figure.axes, titles.items(), strict=True):
            for name, rows in points.groupby(column):
                dots = f"C{names.index(name) % 10}."
                axes.plot(
                    rows.x, rows.y, dots, ms=3, label=name, zorder=-len(rows), rasterized=True
                )
            axes.set(title=title, xlabel="first component", ylabel="second component")
        figure.legend(scale=3)
    return figure.picture


def named_pca_picture(points: pd.DataFrame, caption: str) -> Picture:
    names = {
        column: points[column].map({False: "good", True: "defective"})
        for column in ("defective", "flagged")
    }
    return pca_picture(
        points.assign(**names), {"defective": "labels", "flagged": "clusters"}, caption
    )


def where_gallery(shown: pd.DataFrame) -> Gallery:
    words = {
        (True, True): "caught",
        (True, False): "missed",
        (False, True): "false alarm",
        (False, False): "good",
    }
    return Gallery(
        [
            Picture.of(
                row.file, "png", f"{words[row.defective, row.margin > 0]} ({row.margin:+.1f})"
            )
            for row in shown.itertuples()
        ]
    )


_SIDE = 128
_RED = np.array([255, 30, 30])


def heat_overlay(crop: Pixels, heat: Floats) -> Pixels:
    """Red where `heat`, a grid over the crop, is highest. An image far below 0 stays plain."""
    image = to_pillow(visible(crop)).convert("RGB")
    size = tuple(_SIDE * patches // min(heat.shape) for patches in heat.shape[::-1])
    under, smooth = (
        np.asarray(layer.resize(size, Image.Resampling.BILINEAR), np.float32)
        for layer in (image, Image.fromarray(heat.astype(np.float32)))
    )
    # A bad defect lifts the whole grid above 0, so the shading starts at half of the peak.
    peak = float(smooth.max())
    start, full = peak / 2 - 0.5, max(peak, 1)
    cover = 0.6 * ((smooth - max(start, -0.5)) / (full - start)).clip(0, 1)[..., None]
    return np.asarray(under + (_RED - under) * cover, np.uint8)
