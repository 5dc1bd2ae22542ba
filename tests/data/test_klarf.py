from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from defectfarm import api
from defectfarm.data.ingest.klarf import parse
from defectfarm.data.ingest.klarf.writing import class_codes
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import LimitError, UserError
from tests.data.klarf_files import Defect, flat, nested
from tests.helpers import write_image

NAMES = st.text(st.sampled_from("aZ07é;,{} µ"), min_size=1, max_size=6).filter(
    lambda n: n == n.strip()
)
DEFECTS = st.builds(
    Defect,
    st.integers(0, 3),
    st.tuples(st.integers(-40, 40), st.integers(-40, 40)),
    st.tuples(st.integers(0, 3999), st.integers(0, 5999)),
    st.lists(st.integers(1, 999), max_size=3),
)
WAFERS = st.dictionaries(NAMES, st.lists(DEFECTS, max_size=5), min_size=1, max_size=3)
WRITERS = st.sampled_from([flat, partial(flat, version="1 1"), nested])
LOOKUP = {0: "Undefined", 1: "a; b", 2: "NA"}
TWO = {"07": [Defect(1, images=[1, 2]), Defect(2, (1, 1), images=[3, 4]), Defect()]}


@given(wafers=WAFERS, write=WRITERS, gap=st.sampled_from([" ", "\t ", "\n"]), windows=st.booleans())
def test_what_is_written_is_read(wafers, write, gap, windows):
    text = write(wafers, LOOKUP, gap=gap)
    content = (("\ufeff" + text).replace("\n", "\r\n") if windows else text).encode()
    klarf = parse(content, "k")
    table, defects = klarf.defects(), [d for listed in wafers.values() for d in listed]
    assert table.wafer.tolist() == [name for name, listed in wafers.items() for _ in listed]
    assert table.label.tolist() == [["", "a; b", "NA", "3"][d.code] for d in defects]
    assert np.allclose(table[["x", "y"]], np.reshape([d.millimetres for d in defects], (-1, 2)))
    pages = {row: [p.number for p in pictures] for row, pictures in klarf.pictures().items()}
    assert pages == {row: d.images for row, d in enumerate(defects) if d.images}
    assert klarf.with_classes(dict(enumerate(table.code))) == content


@given(wafers=WAFERS, write=WRITERS, data=st.data())
def test_only_the_class_numbers_change(wafers, write, data):
    klarf = parse(write(wafers).encode(), "k")
    defects = [d for listed in wafers.values() for d in listed]
    codes = {row: data.draw(st.integers(1, 999)) for row in range(0, len(defects), 2)}
    for row, code in codes.items():
        defects[row].code = code
    assert klarf.with_classes(codes) == write(wafers).encode()


@settings(max_examples=300)
@given(
    write=WRITERS,
    at=st.floats(0, 1),
    cut=st.integers(0, 9),
    put=st.text('0 -;,{}"\nN.e', max_size=3),
)
def test_a_damaged_file_is_refused_or_keeps_its_defects(write, at, cut, put):
    text = write(TWO, LOOKUP)
    start = int(at * len(text))
    with suppress(UserError):
        klarf = parse((text[:start] + put + text[start + cut :]).encode(), "k")
        assert len(klarf.defects()) == 3 or klarf.notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (flat(TWO)[:-12], "cut short"),
        (flat(TWO).replace(" 1 0 0 0 0 1.5", " 1 0 0 0 1.5"), r"line 23: .*do not fit"),
        (flat(TWO).replace("2.25", "2,25"), "line 23: .*decimal point"),
        (flat(TWO).replace(" 2 0 0 1 1", " 2 left 0 1 1"), "line 24: expected a number for XREL"),
        (flat(TWO).replace('"L1"', '"L1'), "line 6: a quote is not closed"),
        (flat(TWO).replace("DieOrigin 0 0;", "DieOrigin 0 0"), "line 15: .*does not end"),
        (flat(TWO).replace("Spec 14", "Spec 13"), "13 columns are announced"),
        (flat(TWO, version="1 7"), "not 1.1, 1.2 or 1.8"),
        (nested(TWO).replace("Data 3", "Data 4"), "holds 3 rows, not 4"),
        (nested(TWO)[:200], "cut short|expected|quote"),
    ],
)
def test_a_broken_file_is_refused_by_line_and_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        parse(text.encode(), "k").defects()


def test_deep_nesting_is_refused():
    with pytest.raises(LimitError, match="nest deeper"):
        parse(b'Record FileRecord "1.8" {' + b"Record A { " * 100_000, "k")


def test_two_codes_with_one_name_stay_two_classes():
    table = parse(flat(TWO, {1: "Void", 2: "void"}).encode(), "k").defects()
    assert table.label.tolist() == ["Void (1)", "void (2)", ""]


def test_codes_come_from_the_user_the_file_or_the_training_data():
    klarf = parse(flat(TWO, {5: "Scratch", 6: "void"}).encode(), "k")
    learnt = {"scratch": 1, "dust": 2, "void": 3, "smear": 5}
    found = class_codes(klarf, ["scratch", "dust", "void", "12"], learnt, {"void": 9})
    assert found == {"scratch": 5, "dust": 2, "void": 9, "12": 12}
    with pytest.raises(UserError, match="no code for the class 'smear'"):
        class_codes(klarf, ["smear"], learnt, {})


@pytest.fixture
def pages(tmp_path, workspace):
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 8), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "stack.tif", pixels, photometric="minisblack")
    return pixels


def imported(path, **options):
    api.import_dataset(path, name="d", **options)
    dataset = Dataset.open("d")
    return dataset.pixels(dataset.preprocessing("frame", 8))[..., 0]


@pytest.mark.parametrize(
    ("text", "image", "expected"),
    [
        (flat(TWO), None, [0, 2]),
        (flat(TWO), 2, [1, 3]),
        (nested(TWO), "View 1", [1, 3]),
        (flat(TWO, stack=r"C:\tool\my lots\STACK.TIF"), None, [0, 2]),
        (flat(TWO, stack="renamed.t01"), None, [0, 2]),
    ],
)
def test_each_defect_gets_its_page(pages, tmp_path, text, image, expected):
    (tmp_path / "stack.001").write_text(text)
    assert (imported(tmp_path / "stack.001", image=image) == pages[expected]).all()
    assert Dataset.open("d").record.class_codes == {"1": 1, "2": 2}


def test_each_defect_may_have_a_file_of_its_own(tmp_path, workspace):
    pixels = [write_image(tmp_path / name, n, (8, 8)) for n, name in enumerate(["a.png", "b.tif"])]
    text = flat({"w": [Defect(images=[7]), Defect(images=[8])]}, stack="a.png")
    (tmp_path / "k").write_text(
        text.replace("\n 2 0 0", ";\nTiffFileName b.tif;\nDefectList\n 2 0 0")
    )
    assert (imported(tmp_path / "k") == pixels).all()


def test_inspect_needs_no_images_and_keeps_lots_apart(tmp_path, workspace):
    (tmp_path / "a.000").write_text(flat(TWO | {"empty": []}))
    (tmp_path / "c.000").write_text(flat({"bare": [Defect(1), Defect(2)]}))
    (tmp_path / "b.000").write_text(nested(TWO, lot="<b>L2"))
    found = api.inspect(tmp_path, maps=tmp_path / "maps.html")
    assert found["wafers"] == {"L1/07": 3, "L1/empty": 0, "L1/bare": 2, "<b>L2/07": 3}
    assert (found["rows"], found["usable"], found["unlabelled"]) == (8, 0, 2)
    assert ["stack.tif: No such file" in problem for problem in found["problems"]] == [True] * 4
    assert "&lt;b&gt;L2/07" in (tmp_path / "maps.html").read_text()


def test_a_page_past_the_stack_is_a_bad_row(pages, tmp_path):
    (tmp_path / "k").write_text(flat({"w": [Defect(images=[5]), Defect(images=[4])]}))
    with pytest.raises(UserError, match=r"line 23: .*has no page 5"):
        imported(tmp_path / "k")
    assert (imported(tmp_path / "k", skip_bad_rows=True) == pages[3:]).all()
