"""What spreadsheets add to a manifest: error values, invisible characters, totals, code pages."""

import csv

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectfarm.data.ingest.manifests import PROBLEM, read_data_frame, read_manifest
from defectfarm.errors import UserError

ERRORS = ["#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#Name?"]
ERRORS += ["#NV", "#BEZUG!", "#¡REF!", "#¿NOMBRE?", "#N/D", "#ССЫЛКА!", "Err:502", "#####"]
ERRORS += ["#Н/Д"]  # noqa: RUF001
NAMES = ["#3", "NA", "N/A", "#A", "#REF", "#1!", "#urgent!", "error", "None", "[edge]", "{a}"]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_xlsx(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


@pytest.fixture(params=["csv", "xlsx", "parquet", "DataFrame"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(rows, **columns):
        frame, path = pd.DataFrame(rows[1:], columns=rows[0]), tmp_path / f"m.{request.param}"
        if request.param == "DataFrame":
            return read_data_frame(frame, "rows", columns)
        writers = {"csv": write_csv, "xlsx": write_xlsx}
        writers.get(request.param, lambda path, rows: frame.to_parquet(path))(path, rows)
        return read_manifest(path, columns)

    return read


def test_an_error_value_is_a_problem_and_no_class(read):
    table = read([["image", "label"], *(["a.png", label] for label in ERRORS + NAMES)])
    assert table.label.tolist() == [""] * len(ERRORS) + NAMES
    causes = [f"the label is {error}, a spreadsheet's error value" for error in ERRORS]
    assert table[PROBLEM].tolist() == causes + [""] * len(NAMES)


def test_an_error_value_matters_in_each_column_that_is_used(read):
    used = ["image", "wafer", "lot", "group", "split", "x", "page", "Step", "tool"]
    header = [*used, "remark"]
    table = read([header, *(["#REF!" if n == bad else "1" for n in header] for bad in header)])
    assert [cause.partition(" is #REF!")[0] for cause in table[PROBLEM]] == [
        *(f"the {name}" for name in used),
        "",
    ]


def test_odd_spaces_are_spaces_in_names_and_stay_in_paths(read):
    spellings = [f"deep{gap}pit" for gap in (" ", "\xa0", "\u202f", "\u3000", " \xa0", "  ", "\n")]
    spellings += ["\u200bdeep pit\xa0\ufeff", "de\xadep\u2060 pit\u200e"]
    rows = [["a\xa0b.png", name, name] for name in spellings]
    table = read([["\u200bimage", "label\xa0", "wafer"], *rows])
    assert table.to_numpy()[:, :3].tolist() == [["a\xa0b.png", "deep pit", "deep pit"]] * len(rows)


@given(st.lists(st.text(" \xa0\u2009\u3000\u200b\u200d\ufeff", max_size=2), min_size=3, max_size=3))
def test_what_cannot_be_seen_never_makes_a_second_class(gaps):
    rows = pd.DataFrame({"image": "a.png", "label": ["é 傷", "{}é {}傷{}".format(*gaps)]})
    assert read_data_frame(rows, "rows", {}).label.tolist() == ["é 傷"] * 2


def test_other_spellings_are_joined_or_noted():
    rows = {"image": "a.png", "label": ["pit", "\uff50it", "pit\0", "傷\uff08大\uff09"]}
    rows |= {"x": "\uff0d\uff13", "lot": ["é", "e\u0301", "L1", "l1."]}
    table = read_data_frame(pd.DataFrame(rows), "rows", {})
    assert table.label.tolist() == ["pit", "pit", "pit", rows["label"][3]]
    assert (table.x[0], table.lot.tolist()) == ("-3", ["é", "é", "L1", "l1."])
    assert table.attrs["notes"] == ["the lot 'L1' is not taken to be 'l1.': spell one name one way"]


def test_totals_are_left_out_with_a_note(read, tmp_path):
    (tmp_path / "Sum").touch()
    totals = [
        ["Total", "", "12"],
        ["", "pit Total", "3"],
        ["12", "GRAND\xa0TOTAL:", ""],
        ["", "", "Subtotal"],
        ["Total: 12 images", "", ""],
        ["Gesamtergebnis", "", "12"],
        ["合計", "", "12"],
        ["Sum of area", "", "1.5"],
    ]
    images = [
        ["total.png", "pit", "1"],
        ["a.png", "total", "1"],
        ["Sum", "pit", "1"],
        ["lost", "total", "1"],
        ["", "totally dark", "1"],
    ]
    table = read([["image", "label", "area"], *images, *totals])
    assert table.to_numpy()[:, :3].tolist() == images
    [note] = table.attrs["notes"]
    assert ("('pit Total')" in note, note.endswith("and 3 more")) == (True, True)


def test_label_studios_json_is_no_class(read):
    cells = ['[{"x": 1.5, "rectanglelabels": ["pit"]}]', '{"choices": ["a", "b"]}', '["a"]', "[]"]
    table = read([["image", "label"], *(["a.png", cell] for cell in cells)])
    assert table.label.tolist() == [""] * 4
    assert table[PROBLEM].str.contains("export the project as JSON").all()


@pytest.mark.parametrize(
    ("header", "columns", "hint"),
    [
        (["choice", "annotator"], {}, "add --column label=choice"),
        (["Defect Type", "id"], {}, "add --column label='Defect Type'"),
        (["class", "category"], {}, "add --column label=class or --column label=category"),
        (["class", "category"], {"label": "class"}, None),
        (["label", "class"], {}, None),
        (["area", "classroom"], {}, None),
    ],
)
def test_a_column_that_looks_like_the_label_gets_a_hint(header, columns, hint):
    rows = pd.DataFrame([["a.png", "pit", "1"]], columns=["image", *header])
    notes = read_data_frame(rows, "rows", columns).attrs["notes"]
    assert [note.endswith(hint) for note in notes] == [True] * bool(hint)


def test_the_tool_can_be_mapped_and_otherwise_keeps_its_header(read):
    rows = [["image", "Tool", "Machine"], ["a.png", "old", "SEM 2"]]
    assert list(read(rows))[:3] == rows[0]
    assert read(rows, tool="machine")[["tool", "tool (unmapped)"]].values.tolist() == [
        ["SEM 2", "old"]
    ]


@pytest.mark.parametrize(("label", "encoding"), [("5 µm", "cp1252"), ("긁힘", "cp949")])
def test_a_code_page_is_named_and_never_guessed(tmp_path, label, encoding):
    (path := tmp_path / "m.csv").write_text(f"image,label\na.png,{label}", encoding)
    with pytest.raises(UserError, match=r"row 2: the text is not UTF-8.*--encoding"):
        read_manifest(path, {})
    with pytest.raises(UserError, match="--encoding 'none-such' cannot read"):
        read_manifest(path, {}, "none-such")
    assert read_manifest(path, {}, encoding).label.tolist() == [label]


def test_a_byte_order_mark_does_no_harm_when_the_encoding_is_given(tmp_path):
    (path := tmp_path / "m.csv").write_text('"image","label"\na.png,pit', "utf-8-sig")
    assert read_manifest(path, {}, "utf-8").label.tolist() == ["pit"]
