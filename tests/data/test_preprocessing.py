import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from defectfarm.data import images
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.errors import LimitError, UserError

FRAME = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)


@given(st.integers(0, 29), st.integers(0, 19), st.integers(2, 70))
def test_a_crop_is_a_window_on_the_frame_with_its_edges_repeated(x, y, crop):
    padded = np.pad(FRAME, ((crop // 2, crop), (crop // 2, crop), (0, 0)), "edge")
    found = Preprocessing(crop=crop, size=crop, channels=3).apply(FRAME, (x, y))
    assert (found == padded[y : y + crop, x : x + crop]).all()


def test_a_model_trained_on_positions_does_not_guess_one():
    preprocessing = Preprocessing(crop=20, size=8, channels=1, needs_position=True)
    assert preprocessing.apply(FRAME[:, :20]).shape == (8, 8, 1)
    with pytest.raises(UserError, match="pixel_x and pixel_y"):
        preprocessing.apply(FRAME)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_a_grey_image_is_the_same_however_it_is_saved(mode):
    Image.fromarray(FRAME[:, :20, 0]).convert(mode).save(file := io.BytesIO(), "PNG")
    frame = images.decode(file.getvalue())
    assert not images.is_colour(frame)
    assert (Preprocessing(crop=None, size=20, channels=1).apply(frame) == FRAME[:, :20, :1]).all()


def test_damaged_deep_and_huge_images_are_refused():
    with pytest.raises(UserError, match="damaged"):
        images.decode(images.encode(FRAME)[:200])
    with pytest.raises(UserError, match="more than 8 bits"):
        Preprocessing(crop=None, size=8, channels=1).apply(FRAME[..., :1].astype(np.uint16))
    Image.new("1", (9000, 9000)).save(file := io.BytesIO(), "PNG")
    with pytest.raises(LimitError):
        images.decode(file.getvalue())
