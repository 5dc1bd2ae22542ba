"""Whether a candidate may replace a model's current version."""

from defectfarm.data.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle, BundleRecord
from defectfarm.registry.predictor import Predictor
from defectfarm.registry.scoring import evaluate, scores_by_name

_MEASURE = "macro_f1"


class RefusedError(UserError):
    """The current version stays."""


def check_is_no_worse(
    candidate: BundleRecord, guesses: list[str], current: Bundle, dataset: Dataset
) -> None:
    """Both are scored on the same images: the validation split of the candidate's data set."""

    def refuse(cause: str) -> RefusedError:
        return RefusedError(
            f"Not promoted: {cause}. Version {current.record.version} stays; "
            "`defectfarm promote --force` overrides this."
        )

    if lacking := sorted(set(current.record.known_classes) - set(candidate.known_classes)):
        raise refuse(f"the candidate has not learnt {', '.join(map(repr, lacking))}")
    if not candidate.calibrated:
        raise refuse("there are no unseen validation labels to compare the two on")
    try:
        theirs = evaluate(Predictor.open(current), dataset, "validation")
    except UserError as error:
        raise refuse(f"the current version cannot be scored on these images ({error})") from error
    new = scores_by_name(candidate, dataset, "validation", guesses)[_MEASURE]
    old = theirs["metrics"][_MEASURE]
    if new < old:
        raise refuse(
            f"its macro F1 is {new:.4f} against {old:.4f}, on the {theirs['images']:,} "
            f"validation images of {dataset.title}"
        )
