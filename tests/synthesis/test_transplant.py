import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from defectfarm.data.preprocessing import Preprocessing
from defectfarm.synthesis.transplant.grafts import ANY_DEFECT, SAME_CLASS, scratched, transplant
from defectfarm.synthesis.transplant.restorer import trained_restorer
from defectfarm.training.context import TrainContext
from defectfarm.training.devices import random_stream
from defectfarm.training.inputs import Shape
from tests.synthesis.crops import DEFECTIVE, GOOD, blotchy

SPOT = (slice(None), slice(12, 20), slice(12, 20))


def trained(good, shape, steps):
    return trained_restorer(good, shape, True, steps, 0, TrainContext())


@pytest.fixture(scope="module")
def restorer():
    return trained(blotchy(200, 2), Shape(1, 32, 0), 120)


def test_the_restorer_finds_a_defect_that_it_never_saw_and_little_else(restorer):
    restored = restorer.restored(DEFECTIVE)
    assert restored[SPOT].float().median() > 30, "the spot was black"
    restored[SPOT] = 0
    assert (restored != DEFECTIVE).float().mean() < 0.1


def test_a_transplant_carries_the_defect_and_leaves_the_good_pixels_alone(restorer):
    made = transplant(restorer, GOOD, DEFECTIVE, 64, random_stream(0), SAME_CLASS, turns=True)
    change = made.crops.float() - GOOD[made.sources]
    assert len(made.kept) > 56
    assert change[:, 15:17, 15:17].median() < -70
    assert (change == 0).float().mean() > 0.8
    assert len(change.sign().unique(dim=0)) == 64, "no two have the same shape"


@pytest.mark.parametrize("turns", [True, False])
def test_without_turns_a_defect_keeps_its_direction(restorer, turns):
    lines = GOOD[:8].clone()
    lines[:, 15:17, 8:24] = 0
    made = transplant(restorer, GOOD, lines, 40, random_stream(0), ANY_DEFECT, turns)
    is_dark = made.crops.float() - made.originals < -50
    across, down = (is_dark.any(axis).sum((1, 2)) for axis in (1, 2))
    assert ((across > down).float().mean() > 0.9) == (not turns)


@given(st.integers(0, 2**31), st.sampled_from([8, 30, 70]), st.sampled_from([1, 3]))
@settings(max_examples=8, deadline=None, derandomize=True)
def test_binary_images_stay_binary_and_a_reference_stays_as_it_is(seed, size, channels):
    stream, views = random_stream(seed), ("defect", "reference")
    cut = Preprocessing(crop=size, size=size, channels=channels, views=views)
    good, real = 255 * torch.randint(2, (2, 6, size, size, cut.planes), generator=stream).byte()
    untrained = trained(good, Shape.of(cut, []), 1)
    for made in (
        transplant(untrained, good, real, 9, stream, ANY_DEFECT, turns=True),
        scratched(cut, good, real, 30, stream),
    ):
        assert made.crops.unique().tolist() == [0, 255]
        assert (made.crops[..., channels:] == good[made.sources][..., channels:]).all()
    assert (made.crops != made.originals).any()
