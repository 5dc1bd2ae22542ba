"""Whether a candidate may replace a model's current version."""

from defectfarm.data.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle, BundleRecord
from defectfarm.registry.scoring import predict_rows, scores_by_name, unseen_rows

_MEASURE = "macro_f1"


class RefusedError(UserError):
    """The current version stays."""


def check_is_no_worse(
    candidate: BundleRecord, guesses: dict[int, str], current: Bundle, dataset: Dataset
) -> None:
    """Both are scored on the candidate's validation images that neither learnt from.

    `guesses` are the candidate's, by row.
    """

    def refuse(cause: str) -> RefusedError:
        return RefusedError(
            f"Not promoted: {cause}. Version {current.record.version} stays; "
            "`defectfarm promote --force` overrides this."
        )

    if lacking := sorted(set(current.record.known_classes) - set(candidate.known_classes)):
        raise refuse(f"the candidate has not learnt {', '.join(map(repr, lacking))}")
    if len({candidate.class_of(name) for name in dataset.table.label[list(guesses)]}) < 2:
        raise refuse("there are no unseen validation labels to compare the two on")
    try:
        rows = unseen_rows(current, dataset, "validation")
        theirs = [answer.label for answer in predict_rows(current, dataset, rows)]
    except UserError as error:
        raise refuse(f"the current version cannot be scored on these images ({error})") from error
    new = scores_by_name(candidate, dataset, rows, [guesses[row] for row in rows])[_MEASURE]
    old = scores_by_name(current.record, dataset, rows, theirs)[_MEASURE]
    if new < old:
        raise refuse(
            f"its macro F1 is {new:.4f} against {old:.4f}, on the {len(rows):,} validation "
            f"images of {dataset.title}"
            + f" that neither learnt from ({len(guesses) - len(rows):,} are left out)"
            * (len(rows) < len(guesses))
        )
