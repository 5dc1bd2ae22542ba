import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from defectfarm import api
from defectfarm.data import images
from defectfarm.data.frames import read_frame
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError

GREY = (np.indices((6, 8)).sum(0) % 3 == 0).astype(np.uint8) * 255
DEEP = np.random.default_rng(0).integers(4096, size=(6, 8, 3), dtype=np.uint16)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_a_picture_is_the_same_in_every_mode(kind, mode):
    frame = images.decode(saved(Image.fromarray(GREY).convert(mode), kind))
    assert (frame == GREY[..., None]).all()
    assert not images.is_colour(frame)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
def test_exif_rotation_is_applied_once(kind):
    (exif := Image.Exif())[274] = 6
    frame = images.decode(
        saved(Image.fromarray(GREY), kind, exif=exif, **{"quality": 100} if kind == "JPEG" else {})
    )
    assert ((frame[..., 0] > 127) == (np.rot90(GREY, -1) > 127)).all()


@pytest.mark.parametrize(
    "content",
    [
        imagecodecs.png_encode(DEEP),
        imagecodecs.png_encode(np.dstack([DEEP, DEEP[..., :1]])),
        tiff(DEEP, photometric="rgb", compression="lzw"),
        tiff(DEEP, photometric="rgb", byteorder=">"),
        tiff(np.moveaxis(DEEP, 2, 0), photometric="rgb", planarconfig="separate"),
        images.encode(DEEP),
    ],
    ids=range(6),
)
def test_12_bit_colour_keeps_every_bit(content):
    assert (images.decode(bytes(content)) == DEEP).all()


def test_deep_grey_with_alpha_keeps_every_bit():
    content = imagecodecs.png_encode(DEEP[..., :2].copy())
    assert (images.decode(bytes(content)) == DEEP[..., :1]).all()


def test_a_stack_is_not_taken_for_its_first_page():
    with pytest.raises(UserError, match="several pages"):
        images.decode(tiff(np.stack([GREY] * 2), photometric="minisblack"))


@pytest.mark.parametrize(
    ("train", "test", "kind"),
    [((0, 3000), 4095, np.uint16), ((30000, 30400), 30500, np.uint16), ((0, 0.7), 1, np.float32)],
)
def test_a_brighter_test_image_is_not_clipped(tmp_path, workspace, train, test, kind):
    for name, values in {"train": train, "test": (train[1], (train[1] + test) / 2, test)}.items():
        (tmp_path / "in" / name).mkdir(parents=True)
        (tmp_path / "in" / name / "a.TIF").write_bytes(tiff(np.array([values], kind)))
    api.import_dataset(tmp_path / "in", name="d")
    preprocessing = Dataset.open("d").preprocessing("frame", 2)
    values = (*train, (train[1] + test) / 2, test)
    greys = [int(preprocessing.apply(np.full((2, 2, 1), value, kind))[0, 0, 0]) for value in values]
    assert greys == sorted(set(greys))
    assert greys[1] - greys[0] > 100


def test_a_missing_page_does_not_spoil_the_next_read(tmp_path):
    pages = np.arange(3, dtype=np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
    tifffile.imwrite(path := str(tmp_path / "stack.tif"), pages, photometric="minisblack")
    read_frame(path, 1)
    with pytest.raises(UserError, match="no page 9"):
        read_frame(path, 9)
    assert [read_frame(path, page).frame.max() for page in (3, 1, 2)] == [2, 0, 1]


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
@pytest.mark.parametrize("page", [GREY, DEEP[..., 0], DEEP.astype(np.uint8), DEEP], ids=range(4))
def test_a_page_reads_like_a_file_of_its_own(tmp_path, compression, page):
    options = {"photometric": "rgb" if page.ndim == 3 else "minisblack", "compression": compression}
    tifffile.imwrite(
        path := str(tmp_path / "s.tif"), np.stack([page // 2, page, page // 3]), **options
    )
    found, expected = read_frame(path, 2).frame, images.decode(tiff(page, **options))
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
