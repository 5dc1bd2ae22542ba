import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from defectfarm import api
from defectfarm.data import images
from defectfarm.data.store.datasets import Dataset
from defectfarm.data.visibility import visible

OUTSIDE = np.hypot(*(np.mgrid[:64, :64] - 31.5)) > 24
SOURCES = {
    "12 bits": (2000, 300, np.uint16),
    "narrow": (30000, 40, np.uint16),
    "heights": (2, 0.1, np.float32),
}


def frames(level, noise, kind, count=6):
    return list(np.random.default_rng(0).normal(level, noise, (count, 64, 64)).astype(kind))


def imported(folder, pictures, name="d", **options):
    (folder := folder / f"{name}{len(list(folder.iterdir()))}" / "train").mkdir(parents=True)
    for number, pixels in enumerate(pictures):
        frame = np.atleast_3d(pixels)
        (folder / f"{number}{images.lossless_suffix(frame)}").write_bytes(images.encode(frame))
    api.import_dataset(folder.parent, name=name, **options)
    return Dataset.open(name)


def crops(dataset):
    return dataset.pixels(dataset.preprocessing("frame", 64))[..., 0]


def caption(pixels, value):
    ImageDraw.Draw(ink := Image.new("L", (64, 64))).text((2, 50), "WD 5.1 mm", 255)
    cover = np.asarray(ink) / np.max(ink)
    pixels[:] = np.round(pixels * (1 - cover) + value * cover)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("source", "place", "value"),
    [
        ("12 bits", np.s_[30, 30], 65535),
        ("12 bits", np.s_[0, 0], 41234),
        ("12 bits", np.s_[:, 20], 65535),
        ("12 bits", np.s_[8:], 65535),
        ("12 bits", "caption", 65535),
        ("12 bits", np.s_[58:62, 4:40], 50000),
        ("narrow", np.s_[30, 30], 0),
        ("narrow", np.s_[[5, 30, 50], [9, 30, 2]], [7, 40000, 65535]),
        ("narrow", OUTSIDE, 0),
        ("narrow", np.s_[30:34, 30:34], 0),
        ("heights", np.s_[0, 0], -9999),
        ("heights", OUTSIDE, -9999),
        ("heights", OUTSIDE, np.nan),
        ("heights", np.s_[30:33, 30:33], -1234),
        ("heights", np.s_[30:33, 30:32], [np.inf, np.finfo(np.float32).min]),
    ],
    ids=range(15),
)
def test_the_scale_survives_what_is_no_signal(tmp_path, workspace, source, place, value):
    pictures = frames(*SOURCES[source])
    for pixels in pictures:
        if isinstance(place, str):
            caption(pixels, value)
        else:
            pixels[place] = value
    dataset, (level, noise, _) = imported(tmp_path, pictures), SOURCES[source]
    black, white = dataset.record.levels
    assert black < level - 4 * noise < level + 4 * noise < white < black + 41 * noise
    assert min(len(np.unique(crop)) for crop in crops(dataset)) > 30


@pytest.mark.parametrize(
    ("level", "place", "value"),
    [
        (200, np.s_[30:32, 30], 3000),
        (200, np.s_[3:6, 3:6], 4095),
        (200, (np.arange(9, 40), np.arange(9, 40)), 3000),
        (3500, np.s_[30:32, 30:32], 0),
    ],
    ids=range(4),
)
def test_one_small_defect_keeps_the_whole_scale(tmp_path, workspace, level, place, value):
    pictures = frames(level, 10, np.uint16)
    pictures[0][place] = value
    assert imported(tmp_path, pictures).record.levels == (0, 4095)


def test_an_addition_widens_the_scale_for_signal_only(tmp_path, workspace):
    first, hot, bright = frames(500, 80, np.uint16, 3)
    hot[9, 9] = 65535
    assert imported(tmp_path, [first]).record.levels == (0, 1023)
    assert imported(tmp_path, [hot], add=True).record.levels == (0, 1023)
    assert imported(tmp_path, [bright * 4], add=True).record.levels == (0, 4095)


@pytest.mark.parametrize("outside", [0, 255])
def test_a_wafer_maps_codes_are_spread_for_models_and_people(tmp_path, workspace, outside):
    failed = np.random.default_rng(0).random((4, 64, 64)) < 0.1
    dataset = imported(tmp_path, np.where(OUTSIDE, outside, 1 + failed).astype(np.uint8))
    assert np.unique(crops(dataset)).tolist() == sorted([outside, 85, 170])
    ordinary = frames(100, 20, np.uint8, 1)
    assert imported(tmp_path, ordinary, add=True).record.white_in_8_bits == 255


def test_a_dark_picture_among_ordinary_ones_is_sent_out_visible(tmp_path, workspace):
    pictures = [one % 3 for one in frames(100, 20, np.uint8, 4)] + frames(100, 20, np.uint8, 1)
    imported(tmp_path, pictures)
    api.send_batch("d", tmp_path / "out", "model=svm", count=5)
    sent = [Image.open(io.BytesIO(file.read_bytes())) for file in tmp_path.glob("out/*/*.png")]
    assert len(sent) == 10
    assert all(np.ptp(image) > 100 for image in sent)


def test_only_what_cannot_be_seen_is_stretched():
    assert visible(np.uint8([0, 1, 2])).tolist() == [0, 80, 160]
    assert np.ptp(visible(np.uint8([253, 255]))) == 160
    assert visible(np.uint8([90, 120])).tolist() == [90, 120]
