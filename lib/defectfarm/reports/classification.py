"""The sections that judge classifiers on one split: scores, confusion and errors."""

from dataclasses import dataclass

import numpy as np

from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.preprocessing import Pixels
from defectfarm.evaluation.intervals import Interval, over_seeds
from defectfarm.evaluation.metrics import Labels, confusion, scores
from defectfarm.reports.page import Cell, Gallery, Picture, Section, Table, percent

MEASURE_NAMES = {"accuracy": "accuracy", "macro_f1": "macro F1", "weighted_f1": "weighted F1"}
_ERRORS_SHOWN = 32


@dataclass(frozen=True)
class Answers:
    """What each method finally answered for the labelled images of one split."""

    dataset: Dataset
    split: str
    guesses: dict[str, Labels]
    """By method: seeds × images."""

    @property
    def rows(self) -> Rows:
        return self.dataset.labelled(self.split)

    @property
    def truth(self) -> Labels:
        return self.dataset.labels[self.rows]

    @property
    def classes(self) -> list[str]:
        return self.dataset.record.classes

    def scores(self, method: str) -> dict[str, Interval]:
        seeds = [scores(self.truth, guess, len(self.classes)) for guess in self.guesses[method]]
        return {name: over_seeds([seed[name] for seed in seeds]) for name in seeds[0]}

    def confusions(self, method: str) -> Labels:
        return np.stack([confusion(self.truth, g, len(self.classes)) for g in self.guesses[method]])


def scores_section(answers: Answers, labels: dict[str, str]) -> Section:
    def table(caption: str, columns: dict[str, str]) -> Table:
        found = {method: answers.scores(method) for method in answers.guesses}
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


def recall_section(answers: Answers) -> Section:
    actual = np.bincount(answers.truth, minlength=len(answers.classes))
    right = [answers.confusions(method).diagonal(axis1=1, axis2=2) for method in answers.guesses]
    rows = [
        [
            name,
            f"{count:,}",
            *(percent(over_seeds(r[:, i] / count)) if count else "–" for r in right),
        ]
        for i, (name, count) in enumerate(zip(answers.classes, actual, strict=True))
    ]
    return Section("Recall per class", [Table(["Class", "Images", *answers.guesses], rows)])


def confusion_section(answers: Answers) -> Section:
    tables = []
    for method in answers.guesses:
        rows: list[list[str | Cell]] = [
            [name, *(Cell(f"{round(n, 1):g}", n / max(row.sum(), 1)) for n in row)]
            for name, row in zip(answers.classes, answers.confusions(method).mean(0), strict=True)
        ]
        tables.append(Table(["True ↓  answered →", *answers.classes], rows, method))
    return Section("Confusion matrix", ["Images, as a mean over seeds.", *tables])


def errors_section(answers: Answers, method: str, pixels: Pixels) -> Section:
    guesses, truth, rows = answers.guesses[method], answers.truth, answers.rows
    misses = (guesses != truth).sum(0)
    worst = np.argsort(-misses, kind="stable")[: np.count_nonzero(misses)]
    # Classes take turns, so that a large one does not fill the gallery.
    turn = [np.count_nonzero(truth[worst[:i]] == truth[image]) for i, image in enumerate(worst)]
    pictures = []
    for image in worst[np.argsort(turn, kind="stable")][:_ERRORS_SHOWN]:
        wrong = guesses[:, image][guesses[:, image] != truth[image]]
        caption = (
            f"{answers.classes[truth[image]]} → {answers.classes[np.bincount(wrong).argmax()]}\n"
            + answers.dataset.table.image.iloc[rows[image]].rpartition("/")[2]
        )
        pictures.append(Picture.of_pixels(pixels[rows[image]], caption))
    text = "The images that most seeds got wrong, as true class → answer." if pictures else "None."
    return Section(f"Errors of {method}", [text, Gallery(pictures)])
