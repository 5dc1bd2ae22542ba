"""The views of data sets, runs and models, in a real browser."""

import pytest
import requests
from playwright.sync_api import expect

from defectfarm import api
from defectfarm.console.event_log import Event, EventLog
from defectfarm.data.store.datasets import Dataset
from defectfarm.workspace.runs import Run, RunState
from tests.console.engineer import Engineer, without_ray
from tests.helpers import assignment, run_inline
from tests.line import JOB, NAME, usual, write_lot
from tests.reports.pages import serious_findings


@pytest.fixture
def visit(own_line, browser):
    visitors = []
    with without_ray() as address:

        def visit(view):
            visitors.append(ana := Engineer(browser, f"{address}/#/{view}", "Ana", {}))
            ana.page.on("dialog", lambda dialog: dialog.accept())
            return ana.page

        visit.address = address
        yield visit
        for ana in visitors:
            assert ana.outside == []
            ana.page.close()


def log():
    return EventLog(Dataset.open(NAME))


def shown(page):
    return page.locator("#tiles .tile").evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")


def test_a_wrong_label_is_found_by_the_model_and_corrected_by_keyboard(visit):
    table = Dataset.open(NAME).table
    wrong = table.query("split == 'train' and label == 'pit'").id.iloc[7]
    log().record(Event(action="label", by="Bo", name="scratch", defects=[wrong]))
    page = visit(f"datasets/{NAME}")
    expect(page.locator("#count")).to_contain_text(f"of {(table.split != 'test').sum():,} defects")
    assert serious_findings(page) == []
    page.get_by_label("The model disagrees").press("Space")
    expect(page.locator("#tiles figcaption")).to_contain_text(["model: pit"])
    assert shown(page) == [wrong]
    page.locator("#tiles .enlarge").press("Enter")
    expect(page.locator("dialog tbody tr")).to_contain_text(["importedpit", "Bolabelledscratch"])
    assert serious_findings(page) == []
    page.get_by_label("Its label").select_option("=pit")
    page.locator("dialog").get_by_role("button", name="Apply").press("Enter")
    expect(page.locator("#count")).to_contain_text("0 defects")
    assert log().given[log().rows[wrong]].by == "Ana"

    page.get_by_label("The model disagrees").press("Space")
    page.get_by_label("Labeller").fill("Ana")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_contain_text("1 defect,")
    page.get_by_label("Labelled from").fill("2999-01-01T00:00")
    expect(page.locator("#count")).to_contain_text("0 defects")

    page = visit(f"datasets/{NAME}?like={wrong}")
    expect(page.locator("#tiles figcaption")).to_have_text(["pit"] * 48)


def test_labels_change_in_bulk_a_class_is_deleted_and_the_test_split_stays_shut(visit):
    table = Dataset.open(NAME).table
    sealed, is_pit = set(table.id[table.split == "test"]), table.label == "pit"
    page = visit(f"datasets/{NAME}?class=pit")
    page.get_by_role("button", name="Select all").click()
    expect(page.locator("#count")).to_contain_text(
        f"{(is_pit & (table.split != 'test')).sum()} selected"
    )
    assert not sealed & set(shown(page))
    page.get_by_label("Label the selected as").select_option("=scratch")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#count")).to_contain_text("0 defects")
    assert set(table.id[log().labels == "pit"]) == set(table.id[is_pit]) & sealed
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#storing")).to_contain_text("Jobs see all")
    page.get_by_label("Delete <b>stain").click()
    page.get_by_role("button", name="Store the labels").click()
    expect(page.locator("#storing")).to_contain_text("Jobs see all")
    assert Dataset.open(NAME).record.classes == log().classes == ["pit", "scratch"]

    api_of = f"{visit.address}/api/datasets/{NAME}"
    assert requests.get(f"{api_of}/defects/{min(sealed)}").status_code == 404
    assert (
        requests.post(f"{api_of}/gallery", json={"split": "test", "disagrees": True}).status_code
        == 400
    )
    tiles = requests.post(f"{api_of}/gallery", json={"split": "test", "like": min(sealed)}).json()[
        "tiles"
    ]
    assert not any(tile["opinion"] for tile in tiles)
    page.get_by_label("Split").select_option("test")
    expect(page.locator("#count")).to_contain_text(
        f"{(is_pit & (table.split == 'test')).sum()} defects"
    )
    assert set(shown(page)) <= sealed


def test_runs_show_scores_differences_progress_logs_and_overlaid_curves(visit, own_line):
    simulation = JOB | {"kind": "simulate", "model": "svm", "seeds": 1, "start": 6, "budget": 12}
    first, second = (run_inline(simulation | {"svm_c": c}).id for c in (1, 7))
    live = assignment(JOB).run
    live.set_state(RunState(status="running", progress="seed0: step 5 of 9", share=0.5))
    page = visit("runs")
    row = page.locator("tr", has_text=own_line)
    expect(row).to_contain_text(f"{Run.open(own_line).overview()['score']:.3f} macro f1 (test)")
    expect(page.locator("tr", has_text=second)).to_contain_text("svm_c=7")
    expect(page.locator("tr", has_text=live.id)).to_contain_text("step 5 of 9")
    assert serious_findings(page) == []
    for run in (first, second):
        page.get_by_label(f"Compare {run}").press("Space")
    page.get_by_role("button", name="Compare").press("Enter")
    expect(page.locator("tr", has_text="svm_c")).to_have_text("svm_c1.07.0")
    expect(page.locator("#curves img")).to_have_count(1)
    assert serious_findings(page) == []

    live.set_state(RunState(status="running"))
    page = visit(f"runs/{live.id}")
    (live.folder / "logs" / "seed0.log").write_bytes(b"<b>loss is high")
    expect(page.locator("#log")).to_have_text("<b>loss is high")
    assert serious_findings(page) == []
    with (page := visit(f"runs/{first}")).context.expect_page() as opened:
        page.get_by_role("button", name="Open the report").click()
    expect(opened.value.locator("#verdict")).to_contain_text("ended at")


def test_a_model_shows_its_use_and_is_promoted_and_rolled_back(visit, tmp_path):
    write_lot(tmp_path / "in", "odd", usual(170) + ["new"] * 30)
    list(api.watch(NAME, tmp_path / "in", tmp_path / "out", once=True, settle=0, log_mb=1))
    first, page = api.show("models", NAME).version, visit("models")
    page.get_by_role("link", name=NAME).press("Enter")
    expect(page.locator("#qualification")).to_contain_text("<b>stain")
    expect(page.locator("#alarms")).to_contain_text("alike, none like a known class")
    expect(page.locator("#charts img")).to_be_visible()
    page.get_by_role("button", name="Add the new ones").click()
    expect(page.locator("#queue .tile").first).to_be_visible()
    page.get_by_role("button", name="Evaluate").click()
    expect(page.locator("#qualification")).to_contain_text("Confusion matrix")
    assert serious_findings(page) == []

    page.get_by_label("Why promote").fill("trying it")
    page.keyboard.press("Enter")
    expect(page.locator("#notes")).to_contain_text("is now current. No difference shown")
    page.get_by_role("button", name=f"Roll back to {first}").click()
    expect(page.locator("#notes")).to_contain_text(f"{first} is current again")
    history = api.show("models", NAME).history[-2:]
    assert [(one["by"], one["reason"]) for one in history] == [("Ana", "trying it"), ("Ana", "")]
