"""Every kind of TIFF, JPEG endings, WebP and PNM, and damaged files of them all."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from defectfarm.data import images
from defectfarm.data.frames import frame_size, page_count, read_frame
from defectfarm.data.store.unpacking import unpack
from defectfarm.errors import LimitError, UserError

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(256, size=(32, 48), dtype=np.uint8)
DEEP = GREY.astype(np.uint16)
RGB = RANDOM.integers(256, size=(32, 48, 3), dtype=np.uint8)
SMOOTH = np.dstack(
    [*(np.indices((32, 48)) * 4), np.full((32, 48), 90)],
).astype(np.uint8)
RAMP = np.tile(np.arange(256, dtype=np.uint16), (3, 1))


def tiff(pixels, **options):
    return pages((pixels, options))


def pages(*written):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for pixels, options in written:
            writer.write(pixels, metadata=None, **options)
    return file.getvalue()


def saved(pixels, kind, mode=None, **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def with_tag(content, name, value):
    with tifffile.TiffFile(file := io.BytesIO(content)) as opened:
        opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def as_text(values):
    return " ".join(map(str, values.ravel())).encode()


WHITE, MARKED = {"photometric": "miniswhite"}, {"subfiletype": 1}
SMALL = GREY[::4, ::4]
EXACT = {
    "int8": (tiff((GREY - 128).view(np.int8)), GREY.astype(np.int32) - 128),
    "int16": (tiff(-GREY.astype(np.int16)), -GREY.astype(np.int32)),
    "uint32": (tiff(GREY * np.uint32(2**24)), GREY * np.uint32(2**24)),
    "float16": (tiff(GREY.astype(np.float16)), GREY.astype(np.float32)),
    "float64": (tiff(GREY / 255, compression="zlib", predictor=True), GREY / 255),
    "float rgb": (tiff(np.float32(RGB), photometric="rgb"), np.float32(RGB)),
    "1 bit": (tiff(GREY > 127, photometric="minisblack"), (GREY > 127) * np.uint8(255)),
    "fax": (saved(GREY // 128 * 255, "TIFF", "1", compression="group4"), GREY // 128 * 255),
    "2 bits": (tiff(GREY >> 6, bitspersample=2), (GREY >> 6) * 85),
    "4 bits, white": (tiff(15 - (GREY >> 4), bitspersample=4, **WHITE), (GREY >> 4) * 17),
    "10 bits": (tiff(DEEP * 4, bitspersample=10), DEEP * 4),
    "12 bits, white": (tiff(4095 - DEEP * 16, bitspersample=12, **WHITE), DEEP * 16),
    "14 bits": (tiff(DEEP * 64, bitspersample=14), DEEP * 64),
    "16 bits, white": (tiff(65535 - DEEP * 257, **WHITE), DEEP * 257),
    "float, white": (tiff(1 - GREY / 256, **WHITE), GREY / 256),
    "short palette": (tiff(GREY, photometric="palette", colormap=RAMP), np.dstack([GREY] * 3)),
    "palette": (tiff(GREY, photometric="palette", colormap=RAMP * 257), np.dstack([GREY] * 3)),
    "alpha": (tiff(np.dstack([DEEP, DEEP // 2]), photometric=1, extrasamples=[2]), DEEP),
    "planar": (tiff(np.stack([GREY, GREY // 2]), photometric=1, planarconfig=2), GREY),
    "cmyk": (tiff(np.dstack([255 - RGB, GREY * 0]), photometric="separated"), RGB),
    "tiles": (tiff(RGB, tile=(32, 32), compression="zstd"), RGB),
    "png strips": (tiff(DEEP, compression="png", rowsperstrip=5), DEEP),
    "marked preview": (pages((GREY, {}), (SMALL // 2, MARKED)), GREY),
    "unmarked preview": (pages((GREY, {}), (SMALL, {})), GREY),
    "pyramid": (pages((SMALL, {}), (GREY[::2, ::2], {}), (GREY, {})), GREY),
    "preview first": (pages((SMALL, MARKED), (GREY, {})), GREY),
    "picture in a SubIFD": (pages((SMALL, MARKED | {"subifds": 1}), (GREY, {})), GREY),
    "preview in a SubIFD": (pages((GREY, {"subifds": 1}), (SMALL, MARKED)), GREY),
    "mask": (pages((GREY, {}), (GREY > 9, {"subfiletype": 4, "photometric": "mask"})), GREY),
    "webp": (saved(RGB, "WEBP", lossless=True), RGB),
    "pbm": (saved(GREY // 128 * 255, "PPM", "1"), GREY // 128 * 255),
    "pgm": (saved(GREY, "PPM"), GREY),
    "ppm": (saved(RGB, "PPM"), RGB),
    "pgm from Windows": (b"P5\r\n48 32\r\n255\r\n" + GREY.tobytes(), GREY),
    "12-bit pgm": (b"P5 48 32 # tool\n4095\n" + (DEEP * 16).astype(">u2").tobytes(), DEEP * 16),
    "16-bit ppm": (b"P6 48 32 65535 " + RGB.astype(">u2").tobytes(), RGB.astype(np.uint16)),
    "pgm as text": (b"P2\n48 32\n15\n" + as_text(GREY >> 4) + b"\n", (GREY >> 4) * 17),
    "pbm as text": (b"P1 48 32\n" + as_text(1 - GREY // 128), GREY // 128 * 255),
}
LOSSY = {
    "jpeg tiff": tiff(SMOOTH, compression="jpeg"),
    "jpeg tiff with tables": saved(SMOOTH, "TIFF", compression="jpeg"),
    "ycbcr": saved(SMOOTH, "TIFF", "YCbCr"),
    "ycbcr with lzw": saved(SMOOTH, "TIFF", "YCbCr", compression="tiff_lzw"),
    "lab": saved(SMOOTH, "TIFF", "LAB"),
    "jpeg": saved(SMOOTH, "JPEG", quality=95),
    "progressive": saved(SMOOTH, "JPEG", quality=95, progressive=True),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_file_gives_its_pixels_alone_and_as_page_1(tmp_path, name):
    content, expected = EXACT[name]
    (path := tmp_path / "a").write_bytes(content)
    for frame in (images.decode(content), images.decode(images.encode(images.decode(content)))):
        np.testing.assert_array_equal(frame, np.atleast_3d(expected), strict=True)
    assert frame_size(str(path)) == (48, 32)
    assert images.pixel_count(content) == 48 * 32
    assert name == "pyramid" or (read_frame(str(path), 1).frame == frame).all()
    with pytest.raises(LimitError):
        images.decode(content, 48 * 32 - 1)


@pytest.mark.parametrize("name", LOSSY)
def test_other_colour_spaces_become_rgb(name):
    assert np.abs(images.decode(LOSSY[name]).astype(int) - SMOOTH).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright(tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    png = saved(GREY, "PNG", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(png))))
    start = png.index(b"eXIf") - 4
    chunk = png[start : start + 12 + struct.unpack_from(">I", png, start)[0]]
    deep = bytes(imagecodecs.png_encode(np.dstack([DEEP] * 3)))
    for content in (
        png,
        deep[:-12] + chunk + deep[-12:],
        saved(GREY, "WEBP", exif=exif, lossless=True),
        tiff(GREY / 1, extratags=[(274, "H", 1, orientation)]),
    ):
        (tmp_path / "a").write_bytes(content)
        assert np.array_equal(images.decode(content)[..., 0], expected)
        assert frame_size(str(tmp_path / "a")) == expected.shape[::-1]


@pytest.mark.parametrize(
    "content",
    [
        pages((GREY, {}), (RGB[::4, ::4, 0], {})),
        pages((GREY, {}), (SMALL, MARKED), (GREY // 2, {})),
        pages((GREY, MARKED), (GREY // 2, MARKED)),
    ],
    ids=["a smaller picture of its own", "with previews", "all marked"],
)
def test_a_stack_is_not_taken_for_a_picture_and_its_preview(content):
    with pytest.raises(UserError, match="several pages"):
        images.decode(content)
    assert (unpack(content, None)[..., 0] == GREY).all()


def test_a_stacks_previews_count_but_are_not_handed_out(tmp_path):
    (path := tmp_path / "s.tif").write_bytes(pages((GREY, {}), (SMALL, MARKED), (DEEP, WHITE)))
    assert page_count(str(path)) == 3
    assert (read_frame(str(path), 3).frame[..., 0] == 65535 - DEEP).all()
    with pytest.raises(UserError, match=r"page 2 .* only a preview"):
        read_frame(str(path), 2)


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "jpeg"])
def test_a_tiff_that_lacks_pixels_is_refused(compression):
    content = tiff(GREY, compression=compression, rowsperstrip=16)
    for lacking in (content[:-100], with_tag(content, "ImageLength", 64)):
        with pytest.raises(UserError, match="damaged"):
            images.decode(lacking)


def test_a_strip_that_ends_early_is_refused_and_nothing_is_logged(caplog):
    with pytest.raises(UserError, match="damaged"):
        images.decode(with_tag(tiff(GREY, compression="lzw"), "StripByteCounts", 500))
    assert not caplog.records


def test_a_small_header_does_not_hide_large_pixels():
    tiled, strip = tiff(GREY, tile=(32, 48), compression="lzw"), tiff(GREY, compression="jpeg")
    size = strip.index(b"\xff\xc0") + 5
    for content in (
        with_tag(with_tag(tiled, "TileWidth", 60000), "TileLength", 60000),
        strip[:size] + struct.pack(">HH", 60000, 60000) + strip[size + 4 :],
    ):
        with pytest.raises(UserError, match="larger than"):
            images.decode(content)


@pytest.mark.parametrize("pixels", [GREY, RGB, GREY * 0], ids=["grey", "colour", "black"])
@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 2}]
)
def test_a_jpeg_is_judged_by_its_pixels_and_not_by_its_end_marker(pixels, options):
    content = saved(np.tile(np.atleast_3d(pixels), (4, 4, 1)).squeeze(), "JPEG", **options)
    whole = np.atleast_3d(Image.open(io.BytesIO(content)))
    for ending in (content, content + b"\xff\xd9 a trailer"):
        assert (images.decode(ending) == whole).all()
    if pixels.any():
        for ending in (content[:-2], content[:-1], content[:-2] + bytes(99)):
            assert (images.decode(ending) == whole).all()
        half = content[: len(content) // 2]
        for cut in (half, half + b"\xff\xd9", half + bytes(len(half))):
            with pytest.raises(UserError, match="damaged"):
                images.decode(cut)
        assert unpack(half + b"\xff\xd9", None).shape == whole.shape


def test_a_stored_tiff_keeps_the_reading_that_its_scale_was_measured_on():
    negative, signed = tiff(DEEP * 16, **WHITE), tiff(GREY.view(np.int8))
    assert (unpack(negative, (0, 4095))[..., 0] == DEEP * 16).all()
    assert (unpack(negative, (0, 65535))[..., 0] == 65535 - DEEP * 16).all()
    assert (unpack(signed, None)[..., 0] == GREY).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", [*EXACT, *LOSSY])
def test_a_damaged_file_gives_a_frame_or_a_users_error(name):
    content, random = LOSSY.get(name) or EXACT[name][0], np.random.default_rng(0)
    for _ in range(40):
        mutated = np.frombuffer(content, np.uint8).copy()
        reach = random.choice([min(250, len(content)), len(content)])
        places = random.integers(reach, size=random.integers(1, 6))
        mutated[places] = random.choice([0, 1, 255, random.integers(256)], len(places))
        cut = mutated.tobytes()[: random.choice([None, None, random.integers(len(content))])]
        try:
            frame = images.decode(cut, 10**5)
        except UserError:
            continue
        assert frame.shape[2] in (1, 3)
        assert 0 < frame.shape[0] * frame.shape[1] == images.pixel_count(cut) <= 10**5
