import json
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from defectfarm import api
from defectfarm.data.ingest.klarf import is_klarf, parse, read_klarf
from defectfarm.data.ingest.klarf.listing import list_defects, shared_views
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
ONE_COUNT = partial(flat, version="1 7", counts=(1, 1))
WRITERS = st.sampled_from([flat, partial(flat, version="1 1"), ONE_COUNT, nested])
LOOKUP = {0: "Undefined", 1: "a; b", 2: "NA"}
TWO = {"07": [Defect(1, images=[1, 2]), Defect(2, (1, 1), images=[3, 4]), Defect()]}


@given(
    wafers=WAFERS,
    write=WRITERS,
    gap=st.sampled_from([" ", "\t ", "\n", "\xa0"]),
    windows=st.booleans(),
)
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
        (flat(TWO, version="1 8"), "version 1.1 to 1.7"),
        (flat(TWO, version="1 10"), "version 1.1 to 1.7"),
        (ONE_COUNT(TWO).replace(" 3 0 0 0 0 1.5", " 3 0 0 0 1.5"), r"line 25: .*do not fit"),
        (flat(TWO).replace(" 2 2 3 0 4 0", " 2 3 0 4 0"), r"line 24: .*do not fit"),
        (nested(TWO).replace("Data 3", "Data 4"), "holds 3 rows, not 4"),
        (nested(TWO)[:200], "cut short|expected|quote"),
    ],
)
def test_a_broken_file_is_refused_by_line_and_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        parse(text.encode(), "k").defects()


def page_numbers(klarf):
    return {row: [entry.number for entry in listed] for row, listed in klarf.pictures().items()}


@settings(max_examples=100)
@given(
    pages=st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=6),
    counts=st.tuples(st.integers(1, 2), st.integers(1, 2)),
)
def test_an_image_list_is_read_with_or_without_its_second_count(pages, counts):
    defects = [Defect(row + 1, images=listed) for row, listed in enumerate(pages)]
    klarf = parse(flat({"w": defects}, counts=counts).encode(), "k")
    assert page_numbers(klarf) == {row: listed for row, listed in enumerate(pages) if listed}
    assert klarf.defects().code.tolist() == [d.code for d in defects]
    assert bool(klarf.notes) == (len({counts[bool(listed)] for listed in pages}) == 2)


def bare(rows, columns="DEFECTID IMAGECOUNT IMAGELIST"):
    spec = f"DefectRecordSpec {len(columns.split())} {columns};"
    return parse(f"FileVersion 1.7;\n{spec}\nDefectList\n{rows};\nEndOfFile;".encode(), "k")


def test_rows_that_fit_both_readings_are_told_apart_by_their_lines_or_refused():
    assert bare("1 0 0\n0 0 0").defects().DEFECTID.tolist() == ["1", "0"]
    assert bare("1 0\n0 0\n0 0").defects().DEFECTID.tolist() == ["1", "0", "0"]
    with pytest.raises(UserError, match="line 4: the defects fit both with and without"):
        bare("1 0 0 0 0 0")


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ("1 7 0 5\n0 6", "IMAGELIST CLASSNUMBER"),
        ("1 7 0 5 1\n0 6 0", "IMAGELIST CLASSNUMBER IMAGECOUNT"),
        ("1.0 1 7 0 5\n0.0 0 6", "IMAGECOUNT IMAGELIST CLASSNUMBER"),
        ("1 7 0 5\n0 6", "IMAGECOUNT IMAGELIST CLASSNUMBER"),
        ("1 5 7 0 0 6", "IMAGECOUNT CLASSNUMBER IMAGELIST"),
    ],
)
def test_the_image_columns_may_stand_anywhere(rows, columns):
    klarf = bare(rows, columns)
    assert (page_numbers(klarf), klarf.defects().code.tolist()) == ({0: [7]}, [5, 6])


def listed(tmp_path, content, encoding=None):
    (path := tmp_path / "k").write_bytes(content)
    klarf = read_klarf(path, encoding)
    return klarf, list_defects(klarf, path, {"defect": "1"} | shared_views(klarf))


@pytest.mark.parametrize("write", [flat, nested])
def test_an_odd_byte_in_a_name_that_is_not_used_is_only_passed_on(tmp_path, write):
    def content(code):
        wafers = {"w": [Defect(code), Defect()]}
        return write(wafers, {0: "né", 1: "pit", 3: "5 µm"}, stack="é.tif").encode("latin-1")

    klarf, table = listed(tmp_path, content(1))
    assert (table.label.tolist(), klarf.notes) == (["pit", ""], [])
    assert klarf.with_classes({0: 3}) == content(3)
    with pytest.raises(UserError, match=r"no code for the class '5 µm'.*--encoding"):
        class_codes(klarf, ["5 µm"], {}, {})


@pytest.mark.parametrize(("name", "encoding"), [("5 µm", "cp1252"), ("欠陥ボ表", "cp932")])
@pytest.mark.parametrize("write", [flat, nested])
@pytest.mark.parametrize("column", ["label", "wafer", "lot", "image"])
def test_a_name_that_is_used_needs_its_encoding(tmp_path, name, encoding, write, column):
    names = {"label": "pit", "wafer": "w", "lot": "L", "image": "a.tif"} | {column: name}
    wafers = {names["wafer"]: [Defect(1, images=[1])]}
    content = write(wafers, {1: names["label"]}, names["lot"], names["image"]).encode(encoding)
    with pytest.raises(UserError, match=r"line \d+: .* is not UTF-8.*--encoding"):
        listed(tmp_path, content)
    klarf, table = listed(tmp_path, content, encoding)
    assert table[column].tolist() == [name]
    assert klarf.with_classes({0: 1}) == content


def test_a_views_name_needs_its_encoding_and_a_steps_gets_a_note(tmp_path):
    content = nested(TWO).replace("view 1", "référence").encode("cp1252")
    with pytest.raises(UserError, match="--encoding"):
        listed(tmp_path, content)
    assert "image.référence" in listed(tmp_path, content, "cp1252")[1]
    content = flat({"w": [Defect()]}).replace('"step"', '"ätzen"').encode("cp1252")
    assert "--encoding" in listed(tmp_path, content)[0].notes[0]
    assert listed(tmp_path, content, "cp1252")[1].step.tolist() == ["ätzen"]


@pytest.mark.parametrize(
    ("saved", "given", "cause"),
    [
        ("utf-16", None, "saved as UTF-16"),
        ("ascii", "utf-16", "keywords are ASCII"),
        ("ascii", "none-such", "--encoding 'none-such' cannot read"),
        ("ascii", "hex", "--encoding 'hex' cannot read"),
    ],
)
def test_an_encoding_that_cannot_be_used_is_named(tmp_path, saved, given, cause):
    with pytest.raises(UserError, match=cause):
        listed(tmp_path, flat(TWO).encode(saved), given)
    assert is_klarf(tmp_path / "k")


FIELDS = """Field SampleSize 2 {300000000, 0}
Field StepID 1 {"step"}
Field InspectionStationID 3 {"maker", "model", "tool"}
Field ResultTimestamp 2 {"2026-01-02", "03:04:05"}
Field SampleOrientationMarkType 1 {"NOTCH"}
Field OrientationMarkLocation 1 {0}
Field DieOrigin 2 {0, 0}
Field DiePitch"""
TEST = "Record TestRecord 1 { Field AreaPerTest 1 {1e16} } List DefectList"


@pytest.mark.parametrize(
    "text",
    [flat(TWO), nested(TWO).replace("Field DiePitch", FIELDS).replace("List DefectList", TEST)],
)
def test_each_version_gives_the_same_facts_of_a_wafer(tmp_path, text):
    klarf, table = listed(tmp_path, text.encode())
    trace = {"step": "step", "tool": "maker model tool", "time": "2026-01-02T03:04:05"}
    geometry = {"diameter": 300, "mark": "notch", "notch": "down"}
    geometry |= {"orientation": None, "mirrored": None}
    geometry |= {"die_pitch": [4, 6], "die_origin": [0, 0], "centre": [1, 2]}
    geometry["area"] = 1e4
    assert klarf.wafer_facts() == [{"lot": "L1", "wafer": "07", **trace, "geometry": geometry}]
    assert table[list(trace)].to_dict("records") == [trace] * 3
    assert ([*map(json.loads, table.geometry)], klarf.notes) == ([geometry] * 3, [])


def test_each_defect_has_the_facts_of_its_own_wafer(tmp_path):
    text = flat({"a": [Defect()], "none": [], "b": [Defect(), Defect()]})
    text = text.replace('WaferID "b";', 'StepID "etch";\nResultTimestamp 31.1.26;\nWaferID "b";')
    table = listed(tmp_path, text.encode())[1]
    assert table.step.tolist() == ["step", "etch", "etch"]
    assert table.time[2] == "31.1.26"


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("DOWN;", "LEFT;", "OrientationMarkLocation is left, which is not applied"),
        ("DOWN;", "DOWN; InspectionOrientation UP;", "InspectionOrientation is up, which is not"),
        ("DOWN;", "DOWN; CoordinatesMirrored Yes;", "CoordinatesMirrored is yes, which is not"),
        ("SampleSize 1 300", "SampleSize 2 510 515", "the diameter is not known"),
        ("SampleSize 1 300", "SampleSize 1 wide", "the diameter is not known"),
        ("SampleSize 1 300", "SampleSize 1 6", "places 1 defect outside the wafer"),
    ],
)
def test_geometry_that_is_not_applied_gets_one_note(tmp_path, old, new, note):
    text = flat({"a": [Defect()], "b": [Defect(die=(1, 1))]})
    klarf, table = listed(tmp_path, text.replace(old, new).encode())
    assert [note in found for found in klarf.notes] == [True]
    assert table[["x", "y"]].to_numpy().tolist() == [[-1, -2], [3, 4]]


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
        (ONE_COUNT(TWO), 2, [1, 3]),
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
