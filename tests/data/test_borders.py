import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectfarm import api
from defectfarm.data import images
from defectfarm.data.borders import Border
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from tests.helpers import run_inline

BORDER = Border(top=5, bottom=9, left=3)


def noise(seed, height=40, width=40, top=256, kind=np.uint8):
    return np.random.default_rng(seed).integers(top, size=(height, width, 1), dtype=kind)


@pytest.fixture
def source(tmp_path, workspace):
    def write(text, frames):
        for name, frame in frames.items():
            (tmp_path / f"{name}.png").write_bytes(images.encode(frame))
        (tmp_path / "m.csv").write_text(text)
        return tmp_path / "m.csv"

    return write


@given(
    st.none() | st.tuples(st.integers(3, 39), st.integers(5, 30)),
    st.none() | st.integers(4, 70),
    st.sampled_from([20, 40, 55, 80]),
)
def test_nothing_in_the_border_reaches_a_crop(position, crop, side):
    views = ("defect", "reference", "side")
    cut = Preprocessing(crop=crop, size=16, channels=1, views=views, border=BORDER)

    def with_header(seed, side, value):
        frame = noise(seed, side, side)
        middles = (np.arange(side) + 0.5) * 40 / side
        frame[(middles < 5) | (middles > 31)] = frame[:, middles < 3] = value
        return frame

    dark, bright = (
        cut.apply(
            with_header(0, 40, value),
            position,
            {view: with_header(1, side, value) for view in views[1:]},
        )
        for value in (0, 255)
    )
    assert (dark == bright).all()


def test_positions_count_from_the_frames_own_corner():
    cut, frame = Preprocessing(crop=8, size=8, channels=1, border=BORDER), noise(0)
    assert (cut.apply(frame, (20, 12)) == frame[8:16, 16:24]).all()
    assert cut.window(frame, (20, 12)) == (16, 8, 8, 8)
    with pytest.raises(UserError, match=r"\(20, 31\) is in the border"):
        cut.apply(frame, (20, 31))
    with pytest.raises(UserError, match="leaves nothing of the 40 × 14 px frame"):
        cut.apply(frame[:14])


@pytest.mark.parametrize(
    ("size", "centre"),
    [((1800, 1800), (900, 900)), ((1800, 1920), (900, 900)), ((1024, 768), (512, 384))],
)
def test_the_centre_is_the_pictures_under_a_header_and_beside_one(size, centre):
    assert Border(bottom=120).centre(*size) == centre


def test_a_border_is_given_for_all_sides_or_by_side():
    assert Border.of(4) == Border.of(["4"]) == Border(top=4, bottom=4, left=4, right=4)
    assert Border.of(["top=9", "0"]) == Border.of({"top": 9}) == Border(top=9)
    for wrong in (-1, ["up=3"], ["top=1.5"], ["top=1", "top=2"]):
        with pytest.raises(UserError, match="--border"):
            Border.of(wrong)


def test_a_border_is_stored_and_holds_for_additions(source):
    first = source("image\na.png", {"a": noise(0)})
    plain = api.import_dataset(first, name="plain")
    assert api.import_dataset(first, name="none", border=0).version == plain.version
    assert api.import_dataset(first, name="d", border={"top": 5}).version != plain.version
    second = source("image,pixel_x,pixel_y\nb.png,9,4\nb.png,9,5", {"b": noise(1)})
    assert "in the border" in api.inspect(second, border=5).problems[0]
    with pytest.raises(UserError, match="border of d is top=5, not top=6"):
        api.import_dataset(second, name="d", add=True, border={"top": 6})
    assert api.import_dataset(second, name="d", add=True, skip_bad_rows=True).added == 1
    assert Dataset.open("d").preprocessing("frame", 8).border == Border(top=5)
    assert "border" not in Dataset.open("plain").preprocessing("frame", 8).model_dump_json()


def test_the_border_sets_neither_scale_nor_colour_in_any_view(source):
    frames = {}
    for name, side in (("a", 40), ("b", 80)):
        frames[name] = noise(0, side, side, 4096, np.uint16).repeat(3, 2)
        frames[name][: side // 4] = noise(1, side // 4, 3 * side, 60000, np.uint16).reshape(
            -1, side, 3
        )
    path = source("image,image.side\na.png,b.png", frames)
    api.import_dataset(path, name="d", border={"top": 10})
    record = Dataset.open("d").record
    assert (record.levels, record.channels) == ((0, 4095), 1)


def test_large_frames_without_positions_are_noted(source):
    frames = {"a": noise(0, 600, 600), "b": noise(1)}
    [note] = api.inspect(source("image\na.png\nb.png", frames)).notes
    assert all(part in note for part in ("600 × 600", "crop=N", "(300, 300)", "--border"))
    assert not api.inspect(source("image,pixel_x,pixel_y\na.png,9,9\nb.png,,", {})).notes


@pytest.mark.parametrize(("side", "crop"), [(40, "auto"), (40, 48), (100, "auto")])
def test_having_a_position_does_not_give_the_class_away(source, side, crop):
    text = "image,label,pixel_x,pixel_y,split\na.png,pit,9,9,train\nb.png,good,,,train"
    api.import_dataset(source(text, {"a": noise(0, side, side), "b": noise(1)}), name="d")
    if (side, crop) == (40, "auto"):
        assert Dataset.open("d").preprocessing(crop, 8).crop is None
    else:
        with pytest.raises(UserError, match=r"'pit' have a position, and 0% of those of 'good'"):
            Dataset.open("d").preprocessing(crop, 8)


def test_a_promoted_model_keeps_the_border(source):
    def frame(seed, label, header):
        pixels = noise(seed, 16, 16, 30) + np.uint8(40 if label == "dark" else 200)
        pixels[:6] = header
        return pixels

    labels = ["dark", "bright"] * 10
    frames = {seed: frame(seed, label, seed % 2 * 255) for seed, label in enumerate(labels)}
    rows = "".join(f"{seed}.png,{label}\n" for seed, label in enumerate(labels))
    api.import_dataset(source("image,label\n" + rows, frames), name="d", border=["top=6"])
    api.promote(run_inline({"kind": "train", "dataset": "d", "model": "svm", "size": 8}).id, "m")
    one, other = api.predict("m", frame(99, "dark", 0), frame(99, "dark", 255)).predictions
    assert (one.label, one.probabilities) == ("dark", other.probabilities)
    assert "in the border" in api.predict("m", frames[0], position=(3, 3)).problems[0]
