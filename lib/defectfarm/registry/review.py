"""When an answer goes to a person. It is fitted on validation data and can be changed later."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from defectfarm.errors import UserError
from defectfarm.evaluation.calibration import review_threshold
from defectfarm.workspace.records import Record

DEFAULT_PRECISION = 0.98


class ValidationAnswers(Record):
    """Kept in the bundle, so that its threshold can change without its data set."""

    confidence: list[float]
    right: list[bool]
    unfamiliar: list[bool]


class Review(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    below: float | None = None
    """Answers with less confidence are marked for review. None marks them all."""
    asked_precision: float | None = None
    validation_images: int
    automatic_share: float = 0
    """Of validation images, those that are not marked."""
    automatic_precision: float | None = None
    """Of those, the share that is right."""

    @classmethod
    def fit(cls, answers: ValidationAnswers, precision: float | None, below: float | None) -> Self:
        """For a `precision`, or with the threshold `below` as it is."""
        given = [value for value in (precision, below) if value is not None]
        if len(given) != 1 or not 0 <= given[0] <= 1:
            raise UserError("Give either a precision or a threshold, from 0 to 1.")
        familiar = ~np.array(answers.unfamiliar, bool)
        confidence, right = (
            np.array(answers.confidence)[familiar],
            np.array(answers.right)[familiar],
        )
        if precision is not None and familiar.any():
            below = review_threshold(confidence, right, precision)
        automatic = right[confidence >= below] if below is not None else right[:0]
        return cls(
            below=below,
            asked_precision=precision,
            validation_images=len(familiar),
            automatic_share=len(automatic) / max(len(familiar), 1),
            automatic_precision=automatic.mean() if len(automatic) else None,
        )

    def sentence(self, calibrated: bool) -> str:
        if self.below is None:
            cause = "No confidence reached that precision" if calibrated else "It is uncalibrated"
            return f"{cause}, so every answer is marked for review."
        if not calibrated:
            return f"It is uncalibrated. Answers under {self.below:.3f} are marked for review."
        return (
            f"Answers under {self.below:.3f} confidence are marked for review. Of "
            f"{self.validation_images:,} validation images, {self.automatic_share:.1%} are then "
            "handled automatically, and "
            f"{self.automatic_precision or 0:.1%} of those are right."
        )
