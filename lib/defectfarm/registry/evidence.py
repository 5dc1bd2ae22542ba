"""A model's answers to labelled images that it did not learn from.

They are kept in the bundle, so that review and alarms need no data set.
"""

from collections.abc import Iterator

from defectfarm.workspace.records import Record

EVIDENCE = "evidence.json"


class Evidence(Record):
    """The validation split's answers come first."""

    confidence: list[float] = []
    right: list[bool] = []
    unfamiliar: list[bool] = []
    """Flat, or out of distribution."""
    blocks: list[int] = []
    out_of_fold: int = 0
    """How many of them are train labels, each answered by a head that did not learn its block."""
    classes: list[str] = []
    probabilities: list[list[float]] = []
    truth: list[int] = []
    """Versions of 0.1.0 lack these three, and all that follows."""
    brightness: list[float] = []
    detail: list[float] = []
    novelty: list[float] = []
    """These three are of the validation split alone."""
    signatures: dict[int, str] = {}
    """By row, of the defects that look most like new ones."""

    def answers(self) -> Iterator[tuple[str, dict[str, float]]]:
        """Each one's label and probabilities."""
        if not self.probabilities:
            yield from (("", {"": confidence}) for confidence in self.confidence)
        for row in self.probabilities:
            yield self.classes[row.index(max(row))], dict(zip(self.classes, row, strict=True))
