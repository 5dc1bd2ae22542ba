"""When an answer goes to a person. It is fitted on held-out answers and can be changed later."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from defectfarm.errors import UserError, suggestion
from defectfarm.evaluation.novelty import SUSPECT_SHARE, limit_for
from defectfarm.registry.evidence import Evidence

Reason = Literal["error", "unfamiliar", "low_confidence", "possible_killer"]


class Policy(BaseModel):
    """What the user asks of a model's answers."""

    precision: float | None = 0.98
    below: float | None = None
    killers: list[str] = []
    escape_rate: float = 0.05
    unfamiliar_share: float = SUSPECT_SHARE

    def changed(self, **given: Any) -> Self:
        """What is None stays as it was. A precision and a threshold replace each other."""
        changes = {name: value for name, value in given.items() if value is not None}
        if {"precision", "below"} <= changes.keys():
            raise UserError("Give either a precision or a threshold, from 0 to 1.")
        for name, value in changes.items():
            if name != "killers" and not 0 <= value <= 1:
                raise UserError(f"{name} is {value}, and must be from 0 to 1.")
        if {"precision", "below"} & changes.keys():
            changes = {"precision": None, "below": None} | changes
        return self.model_validate(self.model_dump() | changes)


class Killer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    marked_from: float
    """An answer of another class is marked if it gives this class so much probability."""
    images: int
    """The held-out ones of this class."""


class Review(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    below: float | None = None
    """Answers with less confidence are marked for review. None marks them all."""
    class_below: dict[str, float | None] = {}
    """In place of `below`, for answers of these classes."""
    pure_classes: list[str] = []
    """Those whose own answers show the precision."""
    asked_precision: float | None = None
    """None if the user set `below`."""
    killers: dict[str, Killer] = {}
    escape_rate: float = Policy().escape_rate
    unfamiliar_share: float = SUSPECT_SHARE
    unfamiliar_above: float | None = None
    """The novelty from which an answer is marked."""
    validation_images: int
    out_of_fold_images: int = 0
    automatic_share: float = 0
    """Of all those images, the ones that are not marked."""
    automatic_precision: float | None = None
    """Of those, the share that is right."""
    more_checks: int | None = None
    """With every answer marked, about how many more random checks would change that."""

    @property
    def policy(self) -> Policy:
        return Policy(
            precision=self.asked_precision,
            below=self.below if self.asked_precision is None else None,
            killers=list(self.killers),
            escape_rate=self.escape_rate,
            unfamiliar_share=self.unfamiliar_share,
        )

    def is_novel(self, novelty: float | None) -> bool:
        limit = self.unfamiliar_above
        return limit is not None and novelty is not None and novelty > limit

    def reason(
        self, label: str, probabilities: Mapping[str, float], unfamiliar: bool
    ) -> Reason | None:
        """Why a person should look, or None."""
        if unfamiliar:
            return "unfamiliar"
        threshold = self.class_below.get(label, self.below)
        if threshold is None or not probabilities[label] >= threshold:
            return "low_confidence"
        for name, killer in self.killers.items():
            if name != label and probabilities[name] >= killer.marked_from:
                return "possible_killer"
        return None

    def marks(self, evidence: Evidence) -> list[bool]:
        """Whether it marks each of the held-out answers."""
        rows = zip(evidence.answers(), self._unfamiliar(evidence), strict=True)
        return [self.reason(*answer, unfamiliar) is not None for answer, unfamiliar in rows]

    def _unfamiliar(self, evidence: Evidence) -> list[bool]:
        novel = {row for row, score in enumerate(evidence.novelty) if self.is_novel(score)}
        return [flag or row in novel for row, flag in enumerate(evidence.unfamiliar)]

    @classmethod
    def fit(cls, evidence: Evidence, policy: Policy) -> Self:
        review = cls(
            below=policy.below,
            asked_precision=policy.precision,
            escape_rate=policy.escape_rate,
            unfamiliar_share=policy.unfamiliar_share,
            unfamiliar_above=limit_for(evidence.novelty, policy.unfamiliar_share),
            validation_images=len(evidence.right) - evidence.out_of_fold,
            out_of_fold_images=evidence.out_of_fold,
        )
        if policy.precision is not None:
            review._set_thresholds(evidence, policy.precision)
        review.killers = {name: review._killer(evidence, name) for name in policy.killers}
        automatic = np.array(evidence.right, bool)[~np.array(review.marks(evidence), bool)]
        review.automatic_share = len(automatic) / max(len(evidence.right), 1)
        review.automatic_precision = automatic.mean() if len(automatic) else None
        return review

    def _set_thresholds(self, evidence: Evidence, precision: float) -> None:
        from defectfarm.evaluation import thresholds  # SciPy is slow to import

        familiar = ~np.array(self._unfamiliar(evidence), bool)
        confidence = np.array(evidence.confidence, float)[familiar]
        right = np.array(evidence.right, bool)[familiar]
        blocks = np.unique(np.array(evidence.blocks, int)[familiar], return_inverse=True)[1]
        self.below = thresholds.review_threshold(confidence, right, blocks, precision)
        if evidence.probabilities:
            answered = np.array([label for label, _ in evidence.answers()])[familiar]
            self.class_below, self.pure_classes = thresholds.class_thresholds(
                confidence, right, blocks, answered, precision, self.below
            )
        if self._marks_all:
            self.more_checks = thresholds.more_checks_needed(confidence, right, blocks, precision)

    def _killer(self, evidence: Evidence, name: str) -> Killer:
        from defectfarm.evaluation import thresholds

        if evidence.right and not evidence.probabilities:
            raise UserError("This version is too old for killer classes. Promote its run again.")
        if name not in evidence.classes:
            raise UserError(
                f"The model has no class {name!r} to be a killer. "
                + suggestion(name, evidence.classes)
            )
        code = evidence.classes.index(name)
        own = np.array(evidence.truth, int) == code
        escapes = ~np.array(self.marks(evidence), bool) & ~np.array(evidence.right, bool)
        chances = np.array([row[code] for row in evidence.probabilities])
        marked_from = thresholds.escape_threshold(
            chances[own], escapes[own], np.array(evidence.blocks, int)[own], self.escape_rate
        )
        return Killer(marked_from=marked_from, images=int(own.sum()))

    @property
    def _marks_all(self) -> bool:
        return self.below is None and not self.pure_classes

    def sentence(self, calibrated: bool) -> str:
        checked = f"{self.validation_images:,} validation"
        checked += f" and {self.out_of_fold_images:,} out-of-fold" * bool(self.out_of_fold_images)
        precision = f"{100 * (self.asked_precision or 0):g}% precision"
        if self._marks_all:
            cause = f"{checked} images do not show {precision} with 90% confidence"
            remedy = "More checks like them would not change that: improve the model, or ask less."
            if self.more_checks:
                remedy = (
                    f"About {self.more_checks:,} more random checks from other wafers or frames "
                    f"would change that, if they go {'as these did' if calibrated else 'well'}."
                )
            cause = cause if calibrated else "It is uncalibrated"
            return f"{cause}, so every answer is marked for review. {remedy}"
        found = ["It is uncalibrated."] * (not calibrated)
        if self.asked_precision is None:
            found.append(
                f"Answers under {self.below:.3f} confidence are marked for review, as set by "
                "hand, so no precision is promised."
            )
        else:
            found.append(
                f"Answers that are not marked for review have at least {precision}, with 90% "
                "confidence."
            )
        if self.pure_classes:
            found.append(f"That holds for each of these classes: {', '.join(self.pure_classes)}.")
        found += [self._killer_sentence(*named) for named in self.killers.items()]
        if self.unfamiliar_above is not None:
            found.append(
                f"To catch new kinds of defect, the {100 * self.unfamiliar_share:g}% that are "
                "least familiar are marked."
            )
        if calibrated:
            share = f"Of {checked} images, {self.automatic_share:.1%} are handled automatically"
            if self.automatic_precision is not None:
                share += f", and {self.automatic_precision:.1%} of those are right"
            found.append(f"{share}.")
        return " ".join(found)

    def _killer_sentence(self, name: str, killer: Killer) -> str:
        bound = f"{100 * self.escape_rate:g}% of {name} defects pass as another class"
        if killer.marked_from:
            return f"At most {bound}."
        return (
            f"With {killer.images:,} of them held out, it cannot be shown that at most {bound}, "
            "so every answer of another class is marked."
        )
