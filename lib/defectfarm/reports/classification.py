"""The sections that judge classifiers on one split: scores, confusion and errors."""

import numpy as np
import pandas as pd

from defectfarm.data.defects import defect_names
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.evaluation.intervals import over_seeds
from defectfarm.evaluation.predictions import SplitPredictions
from defectfarm.evaluation.verdicts import percent
from defectfarm.reports.confusion import confusion_blocks
from defectfarm.reports.galleries import defect_gallery
from defectfarm.reports.page import Section, Table
from defectfarm.wording import counted

_ERRORS_SHOWN = 32


def scores_section(answers: SplitPredictions, labels: dict[str, str]) -> Section:
    def table(caption: str, columns: dict[str, str]) -> Table:
        found = {method: answers.scores(method) for method in answers.predictions}
        rows = [[m, labels[m], *(percent(s[key]) for key in columns)] for m, s in found.items()]
        return Table(["Method", "Labels", *columns.values()], rows, caption)

    plain = {"accuracy": "Accuracy", "macro_precision": "Precision", "macro_recall": "Recall"}
    weighted = {"weighted_precision": "Precision", "weighted_recall": "Recall", "weighted_f1": "F1"}
    return Section(
        f"Final scores on {counted(len(answers.rows), f'{answers.split} image')}",
        [
            "Means over seeds. ± is half of the 95% interval of the mean, in points. Brackets hold "
            "an interval that reaches 0% or 100%.",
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
    predictions, truth, title = answers.predictions[method], answers.truth, f"Errors of {method}"
    misses = (predictions != truth).sum(0)
    if not len(worst := np.argsort(-misses, kind="stable")[: np.count_nonzero(misses)]):
        return Section(title, ["There are none."])
    rows, names = answers.rows[worst], answers.classes
    wrong = (predictions[:, n][predictions[:, n] != truth[n]] for n in worst)
    errors = [
        [
            name,
            names[truth[n]],
            names[np.bincount(said).argmax()],
            f"{misses[n]} of {len(predictions)}",
        ]
        for n, said, name in zip(
            worst, wrong, defect_names(answers.dataset.table.iloc[rows]), strict=True
        )
    ]
    # Classes take turns, so that a large one does not fill the gallery.
    turn = pd.Series(worst).groupby(truth[worst]).cumcount().to_numpy()
    shown = np.argsort(turn, kind="stable")[:_ERRORS_SHOWN]
    captions = ["{1} → {2}\n{0}".format(*errors[place]) for place in shown]
    text = (
        f"{counted(len(errors), 'image')} got a wrong answer from at least one seed. "
        f"{'All are' if len(shown) == len(errors) else f'These {len(shown)} are'} shown, as true "
        "class → answer. Click one for the original."
    )
    listed = Table(["Defect", "True", "Answered", "Seeds"], errors, "Every error", is_text=True)
    return Section(
        title, [text, defect_gallery(answers.dataset, preprocessing, rows[shown], captions), listed]
    )
