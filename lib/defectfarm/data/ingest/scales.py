"""Chooses the values that count as black and white in a data set.

Test images set nothing that a model depends on, so they do not count.
"""

import math

import pandas as pd

from defectfarm.data.extremes import full_scale
from defectfarm.errors import UserError

_WELL_USED = 0.25
_WORTH_CLIPPING = 1.9
"""What is no signal is clipped if it would cost the signal about half of its grey levels."""
_FEW_CODES, _FEW_CODES_BESIDE_A_MARKER = 15, 4


def deep_levels(deep: pd.DataFrame) -> tuple[float, float]:
    """Black and white for frames of more than 8 bits."""
    tops = deep.groupby("depth").brightest_signal.max()
    if len(tops) > 1 and tops.min() < _WELL_USED * tops.max():
        names = " and ".join(deep.drop_duplicates("depth").origin)
        raise UserError(
            f"{names} are {' and '.join(tops.index)} on scales too far apart for one data set."
        )
    seen, is_whole = _seen(deep), not deep.depth.mode()[0].startswith("float")
    whole = _with_room(seen.darkest.min(), seen.brightest.max(), is_whole)
    darkest, brightest = seen.darkest_signal.min(), seen.brightest_signal.max()
    if not darkest < brightest:
        return whole
    signal = _with_room(darkest, brightest, is_whole)
    return signal if whole[1] - whole[0] > _WORTH_CLIPPING * (signal[1] - signal[0]) else whole


def white_in_8_bits(frames: pd.DataFrame) -> int:
    """Under 255 only for frames of a few small codes, such as wafer maps of 0, 1 and 2."""
    seen = _seen(frames)
    highest = seen.brightest_signal.max(skipna=False)  # earlier imports did not measure it
    most = _FEW_CODES_BESIDE_A_MARKER if (seen.brightest == 255).any() else _FEW_CODES
    return math.ceil(1.5 * highest) if 0 < highest <= most else 255


def _seen(frames: pd.DataFrame) -> pd.DataFrame:
    return frames[frames.split != "test"] if (frames.split != "test").any() else frames


def _with_room(darkest: float, brightest: float, is_whole: bool) -> tuple[float, float]:
    """Later images may be darker or brighter."""
    white, span = full_scale(brightest, is_whole), brightest - darkest
    if darkest >= 0 and span >= _WELL_USED * white:
        return 0, white
    return darkest - span / 2, brightest + span / 2
