"""The sections that judge classifiers on one split: scores, confusion and errors."""

import numpy as np
import pandas as pd

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.evaluation.intervals import over_seeds
from defectfarm.evaluation.predictions import SplitPredictions
from defectfarm.evaluation.verdicts import percent
from defectfarm.reports.confusion import confusion_blocks
from defectfarm.reports.page import Gallery, Picture, Section, Table

_ERRORS_SHOWN = 32


def scores_section(answers: SplitPredictions, labels: dict[str, str]) -> Section:
    def table(caption: str, columns: dict[str, str]) -> Table:
        found = {method: answers.scores(method) for method in answers.predictions}
        rows = [[m, labels[m], *(percent(s[key]) for key in columns)] for m, s in found.items()]
        return Table(["Method", "Labels", *columns.values()], rows, caption)

    plain = {"accuracy": "Accuracy", "macro_precision": "Precision", "macro_recall": "Recall"}
    weighted = {"weighted_precision": "Precision", "weighted_recall": "Recall", "weighted_f1": "F1"}
    return Section(
        f"Final scores on {len(answers.rows):,} {answers.split} images",
        [
            "Means over seeds. ± is half of the 95% interval of the mean, in points.",
            table(
                "Every class counts equally (macro; the paper's Table 1)",
                plain | {"macro_f1": "F1"},
            ),
            table("Classes weighted by their size", weighted),
        ],
    )


def recall_section(answers: SplitPredictions) -> Section:
    actual = np.bincount(answers.truth, minlength=len(answers.classes))
    right = [
        answers.confusions(method).diagonal(axis1=1, axis2=2) for method in answers.predictions
    ]
    rows = [
        [
            name,
            f"{count:,}",
            *(percent(over_seeds(r[:, i] / count)) if count else "–" for r in right),
        ]
        for i, (name, count) in enumerate(zip(answers.classes, actual, strict=True))
    ]
    return Section("Recall per class", [Table(["Class", "Images", *answers.predictions], rows)])


def confusion_section(answers: SplitPredictions) -> Section:
    tables = [
        table
        for method in answers.predictions
        for table in confusion_blocks(answers.classes, answers.confusions(method).mean(0), method)
    ]
    return Section("Confusion matrix", ["Images, as a mean over seeds.", *tables])


def errors_section(answers: SplitPredictions, method: str, preprocessing: Preprocessing) -> Section:
    predictions, truth, rows = answers.predictions[method], answers.truth, answers.rows
    misses = (predictions != truth).sum(0)
    worst = np.argsort(-misses, kind="stable")[: np.count_nonzero(misses)]
    # Classes take turns, so that a large one does not fill the gallery.
    turn = pd.Series(worst).groupby(truth[worst]).cumcount().to_numpy()
    pictures = []
    shown = worst[np.argsort(turn, kind="stable")][:_ERRORS_SHOWN]
    crops = answers.dataset.pixels_of(preprocessing, rows[shown])
    for image, crop in zip(shown, crops, strict=True):
        wrong = predictions[:, image][predictions[:, image] != truth[image]]
        caption = (
            f"{answers.classes[truth[image]]} → {answers.classes[np.bincount(wrong).argmax()]}\n"
            + answers.dataset.table.image.iloc[rows[image]].rpartition("/")[2]
        )
        pictures.append(Picture.of_pixels(preprocessing.side_by_side(crop), caption))
    text = "The images that most seeds got wrong, as true class → answer." if pictures else "None."
    return Section(f"Errors of {method}", [text, Gallery(pictures)])
