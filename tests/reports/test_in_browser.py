import re

import pandas as pd
import pytest

from defectfarm import api
from defectfarm.evaluation.intervals import Interval
from defectfarm.evaluation.verdicts import comparison
from tests.helpers import QUICK_COMPARISON, QUICK_SIMULATION, QUICK_SYNTHESIS, run_inline
from tests.reports.pages import open_page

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
    assert page.get_by_role("cell", name=HOSTILE, exact=True).count() == 3
    assert page.locator(".gallery img").count() == 32


def test_a_trainings_report_opens_with_its_score(browser, trained):
    accuracy = trained.state().metrics["accuracy"]
    assert f"{accuracy:.1%}" in open_report(browser, trained).locator("#verdict").inner_text()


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
