"""A confusion matrix that stays readable with many classes."""

from collections.abc import Sequence

import numpy as np

from defectfarm.evaluation.metrics import Floats
from defectfarm.reports.page import Cell, Table

_PAIRS_SHOWN = 10
_FEW_CLASSES = 8


def confusion_blocks(classes: Sequence[str], counts: Floats, caption: str = "") -> list[Table]:
    """Rows of `counts` are the true classes. With many, the most confused pairs come first."""
    shares = counts / counts.sum(1, keepdims=True).clip(1e-9)

    def text(count: float) -> str:
        return f"{count:,.1f}".removesuffix(".0")

    rows: list[list[str | Cell]] = [
        [name, *(Cell(text(count), share) for count, share in zip(*row, strict=True))]
        for name, *row in zip(classes, counts.tolist(), shares.tolist(), strict=True)
    ]
    is_large = len(classes) > _FEW_CLASSES
    matrix = Table(["True ↓  answered →", *classes], rows, caption, is_matrix=is_large)
    errors = counts * (1 - np.eye(len(classes)))
    worst = np.argsort(-errors, None, kind="stable")[: min(_PAIRS_SHOWN, np.count_nonzero(errors))]
    pairs = [
        [classes[true], classes[other], text(counts[true, other]), f"{shares[true, other]:.1%}"]
        for true, other in (divmod(cell, len(classes)) for cell in worst.tolist())
    ]
    title = "The most confused pairs" + f" of {caption}" * bool(caption)
    confused = Table(["True", "Answered", "Images", "Of the true class"], pairs, title)
    return [confused, matrix] if is_large and pairs else [matrix]
