"""Keeps a worse model from replacing the current version."""

from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle, BundleRecord
from defectfarm.registry.scoring import paired_verdict, predict_rows, scorecard, unseen_rows

_LARGEST_LOSS = 0.05
"""Few labels show no difference at all, so a loss this large is refused without proof."""


class RefusedError(UserError):
    """The current version stays."""


def compared(
    candidate: BundleRecord, predictions: dict[int, str], current: Bundle, dataset: Dataset
) -> tuple[str, bool]:
    """A verdict, and whether the candidate may take over.

    `predictions` are the candidate's to its validation split, by row.
    """
    if lacking := sorted(set(current.record.known_classes) - set(candidate.known_classes)):
        return f"The candidate has not learnt {', '.join(map(repr, lacking))}.", False
    if len({candidate.class_of(name) for name in dataset.table.label[list(predictions)]}) < 2:
        return "There are no unseen validation labels to compare the two on.", False
    try:
        rows = unseen_rows(current, dataset, "validation")
        theirs = [answer.label for answer in predict_rows(current, dataset, rows)]
    except UserError as error:
        cause = str(error).removesuffix(".")
        return f"The current version cannot be scored on these images ({cause}).", False
    new = scorecard(candidate, dataset, rows, [predictions[row] for row in rows])
    old = scorecard(current.record, dataset, rows, theirs)
    lead = new.lead_over(old)["macro_f1"]
    verdict = (
        f"{paired_verdict('the candidate', 'the current version', lead)} Its macro F1 is "
        f"{new.scores()['macro_f1']:.4f} against {old.scores()['macro_f1']:.4f}, on the "
        f"{len(rows):,} validation images of {dataset.title} that neither learnt from."
    )
    return verdict, lead.sign >= 0 and lead.mean >= -_LARGEST_LOSS
