import numpy as np
import pytest
import torch

from defectfarm.synthesis import checks
from tests.synthesis.crops import DEFECTIVE, GOOD, blotchy, spotted

GRAIN = torch.from_numpy(np.random.default_rng(0).integers(9, size=GOOD.shape)).byte()


def spotted_anywhere(pixels):
    pixels = pixels.clone()
    for crop, (y, x) in zip(
        pixels, np.random.default_rng(0).integers(24, size=(99, 2)), strict=False
    ):
        crop[y : y + 8, x : x + 8] = 0
    return pixels


@pytest.mark.parametrize(
    ("made", "outcome"),
    [
        (spotted(GOOD), "kept"),
        (GOOD, "copied"),
        (GOOD + 40, "copied"),
        (GOOD + GRAIN, "copied"),
        (DEFECTIVE.repeat(3, 1, 1, 1)[:40].rot90(1, (1, 2)), "memorised"),
        (spotted(blotchy(1, 9)).repeat(40, 1, 1, 1), "collapsed"),
    ],
)
def test_the_checks_name_each_way_to_fail(made, outcome):
    assert set(checks.screen(made, GOOD, DEFECTIVE)) == {outcome}


def test_the_same_edit_every_time_fails_where_real_defects_vary():
    real = spotted_anywhere(blotchy(16, 1))
    assert set(checks.screen(spotted(GOOD), GOOD, real)) == {"collapsed"}
    assert set(checks.screen(spotted_anywhere(GOOD), GOOD, real)) == {"kept"}
