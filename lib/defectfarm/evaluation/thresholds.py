"""Thresholds whose promise holds on new data with 90% confidence."""

from bisect import bisect_left
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectfarm.evaluation import bounds
from defectfarm.evaluation.metrics import Flags, Floats, Labels

_STARTING_SHARES = (0.01, 0.04, 0.1, 0.25, 0.5, 0.8)
_ROOM_FOR_A_START = 1.5
_CANDIDATES = 100
_MOST_CHECKS = 100_000
_SUSPECT_SHARE = 0.1


def review_threshold(
    confidence: Floats, right: Flags, blocks: Labels, precision: float
) -> float | None:
    """The lowest confidence from which answers are shown to be right at the rate `precision`.

    Candidates are tested from strict to lenient, as in Learn then Test (Angelopoulos et al. 2021).
    The risk is shared among a few starting points. A test that passes hands its risk on to the
    next, and one that fails spends it, so the search as a whole stays within the risk.
    """
    if not len(confidence) or precision >= 1:
        return None
    order = np.argsort(-confidence, kind="stable")
    confidence, wrong, blocks = confidence[order], ~right[order], blocks[order]
    correlation = bounds.intraclass_correlation(wrong, blocks)
    starts = _starts(blocks, correlation, bounds.images_needed(1 - precision))
    found, risk = None, 0.0
    for count in sorted({*starts, *np.linspace(starts[0], len(order), _CANDIDATES).astype(int)}):
        risk += bounds.RISK / len(starts) * (count in starts)
        threshold = float(confidence[count - 1])
        if risk:
            taken = confidence >= threshold
            if bounds.upper_bound(wrong[taken], blocks[taken], correlation, risk) <= 1 - precision:
                found = threshold
            else:
                risk = 0
    return found


def _starts(blocks: Labels, correlation: float, needed: int) -> list[int]:
    """Numbers of the surest answers that are enough to pass a test, so that no risk is wasted."""

    def worth(count: int) -> float:
        return bounds.effective_count(blocks[:count], correlation)

    counts = {max(1, round(share * len(blocks))) for share in _STARTING_SHARES}
    fewest = bisect_left(range(1, len(blocks)), True, key=lambda n: worth(n) >= needed) + 1
    return sorted(n for n in counts if worth(n) >= _ROOM_FOR_A_START * needed) or [fewest]


def class_thresholds(
    confidence: Floats,
    right: Flags,
    blocks: Labels,
    answered: NDArray[np.str_],
    precision: float,
    shared: float | None,
) -> tuple[dict[str, float | None], list[str]]:
    """The thresholds that replace the `shared` one, and the classes that show the precision alone.

    The other classes must not hide among good ones, so each is at least seen to be that pure.
    """
    found: dict[str, float | None] = {}
    shown: dict[str, float] = {}
    for name in np.unique(answered).tolist():
        own = answered == name
        threshold = review_threshold(confidence[own], right[own], blocks[own], precision)
        if threshold is not None:
            found[name] = shown[name] = threshold
        elif shared is not None:
            found[name] = _raised(confidence[own], right[own], precision, shared)
    if shared is not None:
        taken = confidence >= [np.inf if found[n] is None else found[n] for n in answered.tolist()]
        # The promise over all classes rested on the good ones' margin, which may now be spent.
        if not taken.any() or bounds.upper_bound(
            ~right[taken], blocks[taken], bounds.intraclass_correlation(~right, blocks)
        ) > (1 - precision):
            found |= {name: max(threshold, shared) for name, threshold in shown.items()}
    return {name: value for name, value in found.items() if value != shared}, list(shown)


def _raised(confidence: Floats, right: Flags, precision: float, lowest: float) -> float | None:
    if not (taken := confidence >= lowest).any() or right[taken].mean() >= precision:
        return lowest
    order = np.argsort(-confidence[taken], kind="stable")
    purity = np.cumsum(right[taken][order]) / np.arange(1, len(order) + 1)
    descending = confidence[taken][order]
    enough = descending[(purity >= precision) & (np.diff(descending, append=-1) < 0)]
    return float(enough[-1]) if len(enough) else None


def escape_threshold(chances: Floats, escapes: Flags, blocks: Labels, rate: float) -> float:
    """The probability of a killer class from which an answer must be marked, to bound its escapes.

    The arguments are of that class's defects. It is 0 if they are too few to show the `rate`.
    """
    if not len(chances):
        return 0
    correlation = bounds.intraclass_correlation(escapes, blocks)

    def holds(threshold: float) -> bool:
        return bounds.upper_bound(escapes & (chances < threshold), blocks, correlation) <= rate

    return max(takewhile(holds, [*np.unique(chances[escapes]).tolist(), 1.0]), default=0)


def more_checks_needed(
    confidence: Floats, right: Flags, blocks: Labels, precision: float
) -> int | None:
    """About how many more answers like these, from new blocks, would give a review threshold."""
    if not len(confidence):
        return bounds.images_needed(1 - precision) if precision < 1 else None

    def is_enough(more: int) -> bool:
        copy, place = np.divmod(np.arange(len(confidence) + more), len(confidence))
        new_blocks = blocks[place] + copy * (blocks.max() + 1)
        return review_threshold(confidence[place], right[place], new_blocks, precision) is not None

    enough = next((2**n for n in range(_MOST_CHECKS.bit_length()) if is_enough(2**n)), None)
    return enough and bisect_left(range(enough), True, lo=enough // 2, key=is_enough)


class AlarmThreshold(NamedTuple):
    score: float
    false_alarm_rate: float
    """The rate that was asked for, or the higher one that the good images can show."""


def alarm_threshold(good_scores: Floats, blocks: Labels, false_alarm_rate: float) -> AlarmThreshold:
    """The lowest score that is shown to be exceeded by few enough new good images."""
    descending = np.sort(good_scores)[::-1]
    # False alarms are too few to show how they keep together, so the most suspect images stand in.
    suspect = good_scores > descending[int(_SUSPECT_SHARE * len(descending))]
    correlation = bounds.intraclass_correlation(suspect, blocks)
    found = None
    for score in np.unique(good_scores)[::-1].tolist():
        rate = bounds.upper_bound(good_scores > score, blocks, correlation)
        if rate > false_alarm_rate:
            return found or AlarmThreshold(score, rate)
        found = AlarmThreshold(score, false_alarm_rate)
    assert found is not None
    return found
