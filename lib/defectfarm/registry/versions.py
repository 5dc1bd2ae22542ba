"""Changes to a promoted model that need no run: going back, and moving the review threshold."""

from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle, record_change
from defectfarm.registry.predictor import Predictor
from defectfarm.registry.review import EVIDENCE, Evidence, Review
from defectfarm.workspace.records import now
from defectfarm.workspace.storage import unique_stamp


def rollback(name: str) -> Bundle:
    *earlier, current = Bundle.standing_versions(name)
    if not earlier:
        raise UserError(f"{name} has no earlier version to go back to.")
    previous = Bundle.open(name, earlier[-1])
    Predictor.open(previous)  # never go back to one that does not load
    record_change(Bundle.model_folder(name), "withdraw", current)
    return previous


def set_review(name: str, precision: float | None, below: float | None) -> Bundle:
    """As a new version with the same weights, so that a pinned version's answers never change."""
    current = Bundle.open(name)
    if precision is not None and not current.record.calibrated:
        raise UserError(f"{name} is uncalibrated: it had no validation labels. Use --below.")
    review = Review.fit(Evidence.model_validate_json(current.read(EVIDENCE)), precision, below)
    changes = {"review": review, "version": unique_stamp(), "created": now()}
    files = {file: current.read(file) for file in current.record.checksums}
    return Bundle.publish(current.record.model_copy(update=changes), files)
