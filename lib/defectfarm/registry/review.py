"""When an answer goes to a person. It is fitted on held-out answers and can be changed later."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from defectfarm.errors import UserError
from defectfarm.workspace.records import Record

DEFAULT_PRECISION = 0.98
EVIDENCE = "evidence.json"


class Evidence(Record):
    """A model's answers to labelled images that it did not learn from.

    They are kept in the bundle, so that its threshold can change without its data set.
    """

    confidence: list[float] = []
    right: list[bool] = []
    unfamiliar: list[bool] = []
    blocks: list[int] = []
    out_of_fold: int = 0
    """How many of them are train labels, each answered by a head that did not learn its block."""


class Review(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    below: float | None = None
    """Answers with less confidence are marked for review. None marks them all."""
    asked_precision: float | None = None
    """None if the user set `below`."""
    validation_images: int
    out_of_fold_images: int = 0
    automatic_share: float = 0
    """Of all those images, the ones that are not marked."""
    automatic_precision: float | None = None
    """Of those, the share that is right."""
    more_checks: int | None = None
    """With every answer marked, about how many more random checks would change that."""

    @classmethod
    def fit(cls, evidence: Evidence, precision: float | None, below: float | None) -> Self:
        """For a `precision`, or with the threshold `below` as it is."""
        from defectfarm.evaluation import thresholds  # SciPy is slow to import

        given = [value for value in (precision, below) if value is not None]
        if len(given) != 1 or not 0 <= given[0] <= 1:
            raise UserError("Give either a precision or a threshold, from 0 to 1.")
        familiar = ~np.array(evidence.unfamiliar, bool)
        confidence = np.array(evidence.confidence, float)[familiar]
        right = np.array(evidence.right, bool)[familiar]
        blocks = np.unique(np.array(evidence.blocks, int)[familiar], return_inverse=True)[1]
        more_checks = None
        if precision is not None:
            below = thresholds.review_threshold(confidence, right, blocks, precision)
            if below is None:
                more_checks = thresholds.more_checks_needed(confidence, right, blocks, precision)
        automatic = right[confidence >= below] if below is not None else right[:0]
        return cls(
            below=below,
            asked_precision=precision,
            validation_images=len(familiar) - evidence.out_of_fold,
            out_of_fold_images=evidence.out_of_fold,
            automatic_share=len(automatic) / max(len(familiar), 1),
            automatic_precision=automatic.mean() if len(automatic) else None,
            more_checks=more_checks,
        )

    def sentence(self, calibrated: bool) -> str:
        checked = f"{self.validation_images:,} validation"
        checked += f" and {self.out_of_fold_images:,} out-of-fold" * bool(self.out_of_fold_images)
        precision = f"{100 * (self.asked_precision or 0):g}% precision"
        if self.below is None:
            cause = f"{checked} images do not show {precision} with 90% confidence"
            remedy = "More checks like them would not change that: improve the model, or ask less."
            if self.more_checks:
                remedy = (
                    f"About {self.more_checks:,} more random checks from other wafers or frames "
                    f"would change that, if they go {'as these did' if calibrated else 'well'}."
                )
            cause = cause if calibrated else "It is uncalibrated"
            return f"{cause}, so every answer is marked for review. {remedy}"
        marked = f"Answers under {self.below:.3f} confidence are marked for review"
        if self.asked_precision is None:
            promise = f"{marked}, as set by hand, so no precision is promised."
        else:
            promise = f"{marked}. The others have at least {precision}, with 90% confidence."
        if not calibrated:
            return f"It is uncalibrated. {promise}"
        share = f"Of {checked} images, {self.automatic_share:.1%} are then handled automatically"
        if self.automatic_precision is None:
            return f"{promise} {share}."
        return f"{promise} {share}, and {self.automatic_precision:.1%} of those are right."
