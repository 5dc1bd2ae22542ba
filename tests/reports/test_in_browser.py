import base64
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from defectfarm import api
from defectfarm.evaluation.intervals import Interval, over_seeds
from defectfarm.evaluation.verdicts import comparison, percent
from defectfarm.reports.detection_plots import pca_picture
from tests.helpers import (
    QUICK_COMPARISON,
    QUICK_SIMULATION,
    QUICK_SYNTHESIS,
    QUICK_TRAINING,
    run_inline,
    write_classes,
)
from tests.reports.pages import open_page, serious_findings

HOSTILE = "<img src=x onerror=alert(1)>$\\nope$ 欠陥"


def open_report(browser, run):
    return open_page(browser, run.folder / "report.html")


def test_a_simulations_report_is_whole_offline_and_keeps_text_as_text(browser, manifest, workspace):
    table = pd.read_csv(manifest).replace({"label": {"good": HOSTILE}})
    table.assign(wafer=table.wafer + HOSTILE).to_csv(
        path := manifest.with_name("odd.csv"), index=False
    )
    api.import_dataset(path, name="wafers")
    arms = {"filtered": {"filter": {"scope": "wafer"}}, "random": {"strategy": "random"}}
    page = open_report(browser, run_inline(QUICK_SIMULATION | {"arms": arms}))
    verdict = page.locator("h1 + #verdict").inner_text()
    for words in ("To reach", "filtered and random", "The filter of filtered kept"):
        assert words in verdict
    assert "synthetic" in page.locator("h1").inner_text()
    titles = " ".join(page.locator("h2").all_inner_texts())
    for title in ("Learning curves", "Final scores", "Recall", "Confusion", "wafer", "Errors"):
        assert title in titles
    assert page.get_by_role("cell", name=HOSTILE, exact=True).count() >= 3
    assert page.locator(".gallery button img").count() == 32


def test_a_trainings_report_opens_with_its_score(browser, trained, promoted):
    accuracy, page = trained.state().metrics["accuracy"], open_report(browser, trained)
    verdict = page.locator("#verdict").inner_text()
    assert f"{accuracy:.1%}" in verdict
    assert f"takes {promoted.origin['unit']}" in verdict
    assert f"{promoted.scores['test']['accuracy']:.1%} accuracy" in verdict
    assert serious_findings(page) == []


def test_forty_classes_stay_readable_and_every_error_can_be_found(browser, tmp_path, workspace):
    table = write_classes(tmp_path, 240, classes=40)
    table["split"] = ["train"] * 80 + ["test"] * 160
    table.loc[80:139, "label"] = table.label[81:141].to_numpy()
    api.import_dataset(table.assign(image=f"{tmp_path}/" + table.image), name="many")
    page = open_report(browser, run_inline(QUICK_TRAINING | {"dataset": "many", "model": "svm"}))
    assert page.locator("caption", has_text="most confused pairs").count() == 1
    listed = page.locator("table", has_text="Every error").locator("tbody td:first-child")
    assert set(listed.all_inner_texts()) == {f"{tmp_path}/{n}.png" for n in range(80, 140)}
    page.locator(".gallery button").first.press("Enter")
    expect(page.locator(":popover-open img")).to_have_js_property("naturalWidth", 16)
    page.keyboard.press("Escape")
    page.set_viewport_size({"width": 700, "height": 500})
    matrix = page.locator(".matrix")
    matrix.evaluate("part => part.scrollTo(9999, 9999)")
    corner, box = matrix.locator("th").first.bounding_box(), matrix.bounding_box()
    assert (corner["x"], corner["y"]) == pytest.approx((box["x"], box["y"]), abs=2)
    page.emulate_media(media="print")
    widest = "cells => Math.max(...cells.map(cell => cell.getBoundingClientRect().right))"
    assert page.locator("td").evaluate_all(widest) <= 700


def test_a_simulation_leads_with_its_best_arm_whatever_the_arms_are(browser, wafers):
    arms = {"weak": {"model": "mlp", "epochs": 1}, "good": {"model": "svm"}}
    arms["other"] = {"model": "mlp", "epochs": 1, "strategy": "entropy"}
    run = run_inline(QUICK_SIMULATION | {"arms": arms, "size": 16})
    verdict, page = run.state().metrics, open_report(browser, run)
    text = page.locator("#verdict").inner_text()
    assert text.startswith("The best arm is good,")
    assert {one["against"] for one in verdict["comparisons"]} == {"weak", "other"}
    assert "Errors of good" in page.locator("h2").all_inner_texts()
    assert run.overview()["score"] == verdict["arms"]["good"]["macro_f1"]


def test_a_legend_has_every_name():
    points = pd.DataFrame({"x": [0, 1], "y": [0, 1], "cluster": ["_odd", "plain"]})
    drawn = base64.b64decode(pca_picture(points, {"cluster": ""}, "").address.partition(",")[2])
    assert all(text in drawn for text in (b">_odd<", b">plain<", b">0.4<"))


def test_no_interval_leaves_the_range_of_a_share():
    assert percent(over_seeds([0.03, 0.97])) == "50.0% (0–100)"
    assert percent(float("nan")) == "–"


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        (Interval(0.02, 0.01, 0.03), "a beat b (F1: +2.0 points, 95% interval +1.0 to +3.0)."),
        (Interval(-0.02, -0.03, -0.01), "a lost to b"),
        (Interval(0.02, -0.01, 0.05), "No difference shown between a and b"),
        (Interval(0.5), "One seed gives no verdict"),
    ],
)
def test_the_verdict_follows_the_interval(difference, words):
    assert comparison("a", "b", difference, "F1").startswith(words)


@pytest.mark.slow
def test_the_reports_on_rare_defects(browser, epoxy):
    titles = open_report(browser, run_inline(QUICK_SYNTHESIS)).locator("h2").all_inner_texts()
    assert {"Checks", "Image quality"} < set(titles)
    methods = {
        "recognisers": ["compact", "autoencoder_kmeans"],
        "augmentations": ["none", "paste", "cyclegan"],
    }
    page = open_report(
        browser, run_inline(QUICK_COMPARISON | methods | {"seeds": 2, "paper_protocol": True})
    )
    titles = page.locator("h2").all_inner_texts()
    assert {"Scores", "ROC curves", "On the line", "Clusters", "Synthetic defects"} < set(titles)
    assert "Table 2 under the paper's protocol" in page.locator("caption").all_inner_texts()
    verdict = page.locator("#verdict").inner_text()
    assert "Under the paper's protocol, compact with cyclegan has" in verdict
    assert re.search("compact with cyclegan (and|beat|lost to) compact with paste", verdict)
