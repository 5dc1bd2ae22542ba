"""What `predict` says of a whole lot."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from defectfarm import api
from tests.line import NAME, pictures, usual, write_lot
from tests.reports.pages import open_page


def kinds(result):
    return {alarm["kind"] for alarm in result.alarms}


def test_a_new_kind_goes_to_review_as_a_group_with_an_alarm_and_a_report(line, tmp_path, browser):
    lots = [
        write_lot(tmp_path, "old", usual(300)),
        write_lot(tmp_path, "odd", usual(270) + ["new"] * 30, 2),
    ]
    found = api.predict(NAME, *lots, out=tmp_path / "all.csv", report=tmp_path / "lot.html")
    assert {(a["kind"], a["lot"]) for a in found.alarms} >= {("new_kind", "odd")}
    assert all(alarm["lot"] == "odd" for alarm in found.alarms)
    assert 27 <= found.groups[0]["images"] <= 36
    table = pd.read_csv(tmp_path / "all.csv")
    is_new = (table.lot == "odd") & (table.page > 270)
    assert set(table.reason[is_new]) == {"unfamiliar"}
    assert table.review[~is_new].mean() < 0.15
    assert all(("reason" in answer) == answer.review for answer in found.predictions)

    page = open_page(browser, tmp_path / "lot.html")
    assert "alike, none like a known class" in page.locator("#verdict").inner_text()
    titles = " ".join(page.locator("h2").all_inner_texts())
    for title in ("Alarms", "Pareto", "Wafer maps", "repeats", "group 1", "Class <b>stain"):
        assert title in titles
    assert page.locator(".large img").count() == 51


def test_blur_and_light_raise_their_alarms(line, tmp_path):
    labels = usual(150)
    sharp = pictures(labels, 3)
    blurred = gaussian_filter(sharp, (0, 0.6, 0.6))
    assert "focus" in kinds(api.predict(NAME, write_lot(tmp_path, "a", labels, pages=blurred)))
    assert "brightness" in kinds(api.predict(NAME, list(sharp + np.uint8(20))))
    assert kinds(api.predict(NAME, list(sharp))) == set()


def test_a_report_without_a_model_has_the_files_own_classes(tmp_path, browser):
    lot = write_lot(tmp_path, "L1", usual(9), wafers=1, is_labelled=True)
    api.inspect(lot, maps=tmp_path / "maps.html")
    page = open_page(browser, tmp_path / "maps.html")
    assert page.locator("#verdict").inner_text() == "9 defects on 1 wafer."
    assert page.locator(".gallery:not(.large) img").count() == 9
