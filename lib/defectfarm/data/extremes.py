"""Finds a frame's darkest and brightest values, with and without those that are no signal.

No signal are markers of missing data, burnt-in captions, and hot or dead pixels. Percentiles
would not do: a marker can cover most of a frame, and a real defect only two of its pixels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectfarm.data.images import Frame

_MARKERS = {65535, 32767, -32767, -32768} | {
    sign * (10**digits - 1) for digits in range(4, 8) for sign in (1, -1)
} | {-999}  # fmt: skip
_HUGE, _FINITE = 2**31 - 1, 1e300
_MOST_MARKERS = 4
_SMALLEST_SIDE = 8
_LONE, _ABSURD = 2, 64
"""How far from the other values a hot pixel and an unknown marker lie, in spans of those."""
_CAPTION_PIXELS, _CAPTION_COLUMNS, _CAPTION_MARGIN = 20, 12, 3

type Mask = NDArray[np.bool_]


class Extremes(NamedTuple):
    darkest: float
    brightest: float
    darkest_signal: float
    brightest_signal: float
    """These two are NaN for a frame that holds only markers."""


def extremes(frame: Frame) -> Extremes:
    """Of an 8-bit frame, only the bright end matters, and only 255 can be a marker."""
    if frame.dtype == np.uint8:
        high = frame.item(frame.argmax())
        return Extremes(0, high, 0, high if high < 255 else max(int((frame + 1).max()) - 1, 0))
    places = int(frame.argmin()), int(frame.argmax())
    low, high = map(float, map(frame.item, places))
    if (
        high - low < _FINITE
        and abs(high) < _FINITE
        and (
            min(frame.shape[:2]) < _SMALLEST_SIDE
            or not any(_is_suspect(frame, place, high - low) for place in places)
        )
    ):
        return Extremes(low, high, low, high)
    # In this copy, what is no signal becomes NaN.
    values = frame.astype(np.result_type(frame, np.float32))
    if frame.dtype.kind == "f":
        values[np.isinf(values)] = np.nan
        low, high = _ends(values)
    found = (low, high, *_ends_of_signal(values))
    return Extremes(*(math.copysign(min(abs(end), _FINITE), end) for end in found))


def full_scale(brightest: float, is_whole: bool) -> float:
    """White in the fewest bits that hold `brightest`: 4095 for 12-bit data, 1 for most floats."""
    return 2.0 ** math.ceil(math.log2(max(1e-30, 2 * is_whole, brightest + is_whole))) - is_whole


def _is_suspect(frame: Frame, place: int, span: float) -> bool:
    """A quick look at an extreme pixel and its neighbours, which clears most frames."""
    value = frame.item(place)
    if _is_known_marker(value) or (_is_ink(value) and _middle_rows(frame).max() < value / 2):
        return True
    pixel, channel = divmod(place, frame.shape[2])
    y, x = divmod(pixel, frame.shape[1])
    around = frame[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2, channel].ravel().tolist()
    steps = sorted([abs(other - value) for other in around if other == other])
    step = steps[1] if len(steps) > 1 else span
    if 0 < step <= 0.45 * span:  # under half, as the other extreme may be as far out
        return False
    row = frame[len(frame) // 2, :: frame.shape[1] // 32 + 1, channel].tolist()
    if step:  # it stands alone, which matters only if the picture itself varies far less
        row = sorted(other for other in row if other == other)
        return len(row) < _SMALLEST_SIDE or bool(row[-3] - row[2] < span / 4)
    if any(0 < abs(other - value) < span / 8 for other in row):  # the sensor's own limit
        return False
    return _is_unusual(value) or _is_overlay(frame == value)


def _ends_of_signal(values: Frame) -> tuple[float, float]:
    # Small, smoothed letters have hardly a pixel of the ink's own value.
    if _is_ink(ink := _highest(values)):
        middle = _middle_rows(values)
        usual = _highest(middle[middle < ink])
        if usual < 0.75 * ink and _is_caption(letters := values > (3 * usual + ink) / 4):
            _blank(values, letters)
    for _ in range(_MOST_MARKERS):
        if not (markers := {end for end in _ends(values) if _is_known_marker(end)}):
            break
        for marker in markers:
            _blank(values, values == marker)
    low, high = ends = _ends(values)
    if not any(_is_suspect(values, int((values == end).argmax()), high - low) for end in ends):
        return ends
    paired = _paired_ends(values)
    if fills := [end for end in paired if _is_fill(values, end, *paired)]:
        for fill in fills:
            _blank(values, values == fill)
        paired = _paired_ends(values)
    (low, high), (darkest, brightest) = paired, _ends(values)
    reach = _LONE * (high - low)
    if reach > 0 and (darkest < low - reach or brightest > high + reach):
        return _ends(values[(values >= low - reach) & (values <= high + reach)])
    return darkest, brightest


def _ends(values: NDArray[Any]) -> tuple[float, float]:
    return _lowest(values), _highest(values)


def _lowest(values: NDArray[Any]) -> float:
    return float(np.fmin.reduce(values, None, initial=np.nan))


def _highest(values: NDArray[Any]) -> float:
    return float(np.fmax.reduce(values, None, initial=np.nan))


def _paired_ends(values: Frame) -> tuple[float, float]:
    """The darkest and brightest values that two touching pixels reach."""
    pairs = [
        (values[1:], values[:-1]),
        (values[:, 1:], values[:, :-1]),
        (values[1:, 1:], values[:-1, :-1]),
        (values[1:, :-1], values[:-1, 1:]),
    ]
    lows = np.array([_lowest(np.maximum(*pair)) for pair in pairs])
    highs = np.array([_highest(np.minimum(*pair)) for pair in pairs])
    return _lowest(lows), _highest(highs)


def _is_known_marker(value: float) -> bool:
    return value in _MARKERS or abs(value) >= _HUGE


def _is_ink(value: float) -> bool:
    """Nearly the white of 16 bits."""
    return 0.75 * 2**16 <= value < 2**16


def _is_unusual(value: float) -> bool:
    """Outside what a 16-bit camera measures. Depth maps mark a missing pixel with 0."""
    return not 0 < value < 2**16


def _is_fill(values: Frame, value: float, low: float, high: float) -> bool:
    """Whether an extreme value was written into the frame, to judge by its place or its size."""
    is_overlay = _is_overlay(values == value)
    if not is_overlay and not _is_unusual(value):
        return False
    others = values[(values > low) & (values < high)]
    darkest, brightest = _ends(others)
    if not darkest < brightest:  # a drawing in a few flat colours
        return False
    gap = max(darkest - value, value - brightest)
    # With few other pixels, it is the background of a sparse picture.
    return (is_overlay and 4 * others.size > values.size) or gap > _ABSURD * (brightest - darkest)


def _is_overlay(mask: Mask) -> bool:
    """A caption, or an area such as that outside the wafer, which lies along the frame's edge."""
    if np.count_nonzero(mask) < _CAPTION_PIXELS:
        return False
    edges = (mask[0], mask[-1], mask[:, 0], mask[:, -1])
    on_edge = sum(map(np.count_nonzero, edges)) / sum(edge.size for edge in edges)
    return bool(on_edge > 1 / 8 or _is_caption(mask))


def _is_caption(mask: Mask) -> bool:
    """It is wide, and keeps to the top and the bottom quarter."""
    is_outside = not _middle_rows(mask).any()
    return bool(is_outside and np.count_nonzero(mask.any((0, 2))) >= _CAPTION_COLUMNS)


def _middle_rows(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels[len(pixels) // 4 : len(pixels) - len(pixels) // 4]


def _blank(values: Frame, mask: Mask) -> None:
    """A caption takes its whole rows with it, as smoothed letters have every value."""
    values[mask] = np.nan
    if _is_caption(mask):
        reach = np.ones(2 * _CAPTION_MARGIN + 1, bool)
        values[np.convolve(mask.any((1, 2)), reach)[_CAPTION_MARGIN:-_CAPTION_MARGIN]] = np.nan
