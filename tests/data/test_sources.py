import csv
import unicodedata
from datetime import date
from functools import partial

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectfarm.data.ingest.reading import read_sources
from defectfarm.errors import UserError

CLEAN = "image,label,wafer,x,y,pixel_x,pixel_y\na/1.png,NA,007,1.5,-2,3,4\na/2.png,01,7,,,,\n"
composed = partial(unicodedata.normalize, "NFC")


def read(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    return read_sources([tmp_path / "m.csv"])


def test_names_stay_text(tmp_path):
    table = read(tmp_path, CLEAN).table
    assert table.label.tolist() == ["NA", "01"]
    assert table.wafer.tolist() == ["007", "7"]
    assert table.x[0] == 1.5


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace("image,label", "Image , LABEL").replace("pixel_x", "Pixel X"),
        "Defects of March\n\n" + CLEAN.replace("\na/2", "\n,,,,,,\n\na/2"),
        CLEAN.replace("/", "\\"),
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    expected, found = (read(tmp_path, text) for text in (CLEAN, saved))
    assert found.problems() == []
    pd.testing.assert_frame_equal(*(s.table.drop(columns="origin") for s in (expected, found)))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("image,x,y\na.png,left,1", "row 2: x is 'left', which is not a number"),
        ("image,x,y\na.png,inf,1", "row 2: x is 'inf', which is not a number"),
        ("image;x;y\na.png;1,234;1", "row 2: x is '1,234': write it without the comma"),
        ("image,x,y\na.png,1,", "row 2: x and y must be given together"),
        ("image,split\na.png,train\nb.png,holdout", "row 3: the split 'holdout' is not"),
        ("image,label\na.png,x,y", "row 2: 3 cells under 2 headers"),
        ("image;x;y\na.png;1.234;1\nb.png;0,5;1", "row 2: x is '1.234' among decimal commas"),
        ("image,page\na.tif,0", "row 2: the page is not a whole number from 1"),
        ("image,label\n,good", "row 2: the image is blank"),
    ],
)
def test_a_bad_cell_is_named_by_row_and_cause(tmp_path, text, problem):
    assert problem in read(tmp_path, text).problems()[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\na.png,x", "no column named 'image'"),
        ("image,label,Label\na.png,x,y", "more than one column named 'label'"),
        ('image,label\na.png,"x\nb.png,y', "unexpected end of data"),
        ("image,label\n", "holds no images"),
        ("", "no column named 'image'"),
    ],
)
def test_a_broken_manifest_is_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text)


@given(
    labels=st.lists(
        st.text(st.characters(categories=["L", "N", "P", "S"])).map(composed), min_size=1
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_label_survives_csv_and_parquet(tmp_path, labels, delimiter):
    rows = [("image", "label"), *(("a.png", label) for label in labels)]
    with (tmp_path / "m.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(tmp_path / "m.parquet")
    for name in ("m.csv", "m.parquet"):
        assert read_sources([tmp_path / name]).table.label.tolist() == labels


def test_whole_numbers_in_parquet_name_the_same_wafer_as_in_csv(tmp_path):
    pd.DataFrame({"image": ["a", "b"], "wafer": [7, None]}).to_parquet(tmp_path / "m.parquet")
    assert read_sources([tmp_path / "m.parquet"]).table.wafer.tolist() == ["7", ""]


def workbook(tmp_path, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    book.active["A1"] = "Notes"
    sheet = book.create_sheet("Defects")
    for row in rows:
        sheet.append(row)
    change(sheet)
    book.save(tmp_path / "m.xlsx")
    return read_sources([tmp_path / "m.xlsx"])


def test_a_workbook_reads_like_a_clean_manifest(tmp_path):
    def show_zeros(sheet):
        sheet["C4"].number_format = "000"

    header = ["Image", "label", "WAFER", "x", "y", "pixel x", "pixel y"]
    rows = [["March"], [], header, ["a\\1.png", "NA", 7, 1.5, -2, 3, 4.0], ["a/2.png", "01", 7]]
    found = (read(tmp_path, CLEAN), workbook(tmp_path, rows, show_zeros))
    pd.testing.assert_frame_equal(*(s.table.drop(columns=["origin", "file"]) for s in found))


def test_merged_cells_dates_and_formulas_are_not_misread(tmp_path):
    rows = [["image", "label", "wafer"], ["a", "x", 1], ["b", None, date(2026, 3, 1)]]
    found = workbook(tmp_path, rows, lambda sheet: sheet.merge_cells("B2:B3"))
    assert found.table.label.tolist() == ["x", "x"]
    assert "row 3: the spreadsheet made a date of the wafer" in found.problems()[0]
    with pytest.raises(UserError, match="formulas without values"):
        workbook(tmp_path, [["image", "label"], ["a", "=A1"]])


def test_other_headers_are_mapped(tmp_path):
    (tmp_path / "m.csv").write_text("File Name;Class;label\na.png;void;old", "utf-16")
    table = read_sources([tmp_path / "m.csv"], {"image": "filename", "label": "Class"}).table
    assert table[["image", "label", "meta.label (unmapped)"]].values.tolist() == [
        ["a.png", "void", "old"]
    ]
    with pytest.raises(UserError, match=r"no column 'Klass' for label\. Did you mean 'Class'"):
        read_sources([tmp_path / "m.csv"], {"image": "filename", "label": "Klass"})
