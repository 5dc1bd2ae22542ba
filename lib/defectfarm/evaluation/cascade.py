"""A cascade: the student answers what it is sure of, and the teacher answers the rest."""

from collections.abc import Callable

import numpy as np

from defectfarm.evaluation.calibration import softmax
from defectfarm.evaluation.metrics import Flags, Floats

_DISAGREEMENT = 0.03


def is_unsure(logits: Floats, below: float) -> Flags:
    return np.asarray(softmax(logits).max(1) < below)


def cascaded(student: Floats, ask_teacher: Callable[[Flags], Floats], below: float) -> Floats:
    """The student's logits, with the teacher's where its confidence is under `below`."""
    logits = student.copy()
    if (unsure := is_unsure(student, below)).any():
        logits[unsure] = ask_teacher(unsure)
    return logits


def handover_confidence(student: Floats, teacher: Floats) -> float:
    """The lowest at which 97% of answers are the teacher's own, or agree with them.

    It uses no label, so the same images can still show how often the cascade is right.
    """
    confidence = softmax(student).max(1)
    differing = np.sort(confidence[student.argmax(1) != teacher.argmax(1)])[::-1]
    allowed = int(_DISAGREEMENT * len(student))
    # A little above, so that rounding cannot move that image across.
    return float(differing[allowed]) + 1e-4 if len(differing) > allowed else 0.0
