"""Calibrates a candidate on held-out labels, and takes its int8 form where that is as good."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.novelty import ClassGaussians, Novelty
from defectfarm.evaluation.out_of_distribution import OutOfDistribution
from defectfarm.registry.candidate import Candidate
from defectfarm.registry.evidence import Evidence
from defectfarm.registry.held_out import HeldOut, calibrate, describe_the_usual
from defectfarm.registry.review import Policy, Review

_FEWEST_CHECKS = 100
_DISAGREEMENT = 0.01
_SHARE_LOST = 0.02
_HARDEST = 32


class Qualified(NamedTuple):
    served: Candidate
    answers: HeldOut | None
    """To the validation split."""
    temperature: float
    evidence: Evidence
    novelty: Novelty | None
    review: Review

    def predictions(self) -> dict[int, str]:
        """By row."""
        if not self.answers:
            return {}
        best = zip(self.answers.rows.tolist(), self.answers.logits.argmax(1), strict=True)
        return {row: self.served.card.classes[code] for row, code in best}


@dataclass(frozen=True)
class Qualifier:
    dataset: Dataset
    checks: Rows
    ood_tests: dict[str, OutOfDistribution]
    gaussians: ClassGaussians | None
    policy: Policy

    def qualify(self, served: Candidate, folded: HeldOut | None) -> Qualified:
        has_checks = len(self.checks)
        answers = served.answer(self.dataset, self.checks, self.ood_tests) if has_checks else None
        return self._calibrated(served, answers, folded)

    def in_int8(self, plain: Qualified) -> Qualified | None:
        """None unless 99% of the answers agree, and about as many are handled automatically."""
        if not plain.answers or len(self.checks) < _FEWEST_CHECKS:
            return None
        # Out-of-fold answers come from float features, so they are no evidence for int8.
        if not _is_as_useful(self._calibrated(plain.served, plain.answers, None), plain):
            return None
        if (small := plain.served.in_int8()) is None:
            return None
        expected, allowed = plain.answers.logits.argmax(1), _DISAGREEMENT * len(self.checks)
        # The hardest images mostly settle it, and spare the rest.
        hardest = np.argsort(softmax(plain.answers.logits).max(1))[:_HARDEST]
        first = small.answer(self.dataset, self.checks[hardest], self.ood_tests)
        if (first.logits.argmax(1) != expected[hardest]).sum() > allowed:
            return None
        answers = small.answer(self.dataset, self.checks, self.ood_tests)
        found = self._calibrated(small, answers, None)
        agrees = (answers.logits.argmax(1) != expected).sum() <= allowed
        return found if agrees and _is_as_useful(found, plain) else None

    def _calibrated(
        self, served: Candidate, answers: HeldOut | None, folded: HeldOut | None
    ) -> Qualified:
        temperature, evidence = calibrate(served.card, self.dataset, answers, folded)
        novelty = None
        if answers and answers.descriptors:
            novelty = describe_the_usual(evidence, answers.descriptors, self.gaussians)
        review = Review.fit(evidence, self.policy)
        return Qualified(served, answers, temperature, evidence, novelty, review)


def _is_as_useful(found: Qualified, plain: Qualified) -> bool:
    """A model that marks every answer keeps all of its evidence, for a lower promise later."""
    share = found.review.automatic_share
    keeps_enough = share > 0 or not plain.evidence.out_of_fold
    return keeps_enough and share >= plain.review.automatic_share - _SHARE_LOST
