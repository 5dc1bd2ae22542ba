"""Changes to a promoted model that need no run: going back, and changing what is reviewed."""

from typing import Any

from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.history import Change
from defectfarm.registry.predictor import Predictor
from defectfarm.registry.review import Review
from defectfarm.workspace.records import now
from defectfarm.workspace.storage import unique_stamp


def rollback(name: str, change: Change, expected: str = "") -> Bundle:
    """With `expected`, it withdraws only that version, so that a second click does no harm."""
    *earlier, current = Bundle.standing_versions(name)
    if expected not in ("", current):
        raise UserError(f"The current version of {name} is now {current}, so nothing was changed.")
    if not earlier:
        raise UserError(f"{name} has no earlier version to go back to.")
    previous = Bundle.open(name, earlier[-1])
    Predictor.open(previous)  # never go back to one that does not load
    change.record(Bundle.model_folder(name), "withdraw", current)
    return previous


def set_review(name: str, asked: dict[str, Any], change: Change) -> Bundle:
    """As a new version with the same weights, so that a pinned version's answers never change."""
    current = Bundle.open(name)
    if all(value is None for value in asked.values()):
        raise UserError("Say what to change: a precision, a threshold, killers or a share.")
    if asked["precision"] is not None and not current.record.calibrated:
        raise UserError(f"{name} is uncalibrated: it had no validation labels. Use --below.")
    review = Review.fit(current.evidence(), current.record.review.policy.changed(**asked))
    changes = {"review": review, "version": unique_stamp(), "created": now()}
    files = {file: current.read(file) for file in current.record.checksums}
    return Bundle.of(current.record.model_copy(update=changes), files).publish(change)
