"""Ordinary slips at the labelling page store no wrong label, in a real browser."""

import pytest
from playwright.sync_api import expect

from defectfarm import api
from defectfarm.console.campaign import Campaign
from defectfarm.console.event_log import Event, EventLog
from defectfarm.console.finishing import store_labels
from defectfarm.console.query_selector import Selection
from defectfarm.data.store.datasets import Dataset
from tests.console.engineer import CROP, Engineer, without_ray
from tests.helpers import free_port, write_classes
from tests.reports.pages import serious_findings


def imported(folder, name):
    table = write_classes(folder, 120).drop(columns="label").assign(split="train")
    api.import_dataset(table.assign(image=f"{folder}/" + table.image), name=name)


@pytest.fixture
def campaign(tmp_path, workspace):
    """Its model suggests `pit` for every image."""
    imported(tmp_path, "lot")
    campaign = Campaign.open("lot", ["model=svm"])
    for name in ("pit", "scratch", *"cdefghijk"):
        campaign.log.record(Event(action="add", by="Ana", name=name))
    rows = list(range(120))
    campaign.take(Selection(["pit"], rows, dict.fromkeys(rows, ("pit", 0.9))))
    return campaign


@pytest.fixture
def ana(campaign, browser):
    with without_ray(campaign) as address:
        yield (ana := Engineer(browser, address, "Ana", {}))
        assert ana.outside == []
        ana.page.close()


def labels(name="lot"):
    log = EventLog(Dataset.open(name))
    return {id_: log.labels[row] for id_, row in log.rows.items() if log.labels[row]}


def test_a_stored_label_is_not_undone_in_name_only(ana):
    first = ana.shown()
    ana.press("1")
    ana.saved()
    store_labels("lot")
    ana.press("u")
    expect(ana.page.locator("#error")).to_contain_text("data set's view")
    expect(ana.page.locator("#progress")).to_contain_text("1 labelled")
    expect(ana.page.locator(CROP)).not_to_have_attribute("data-id", first)
    assert labels() == {first: "pit"}


def test_a_merge_by_someone_else_moves_no_key_and_caps_lock_changes_none(ana, campaign):
    with campaign.lock:
        campaign.log.record(Event(action="rename", by="Bo", name="pit", to="c"))
    expect(ana.page.locator(".give")).to_have_count(10)
    given = {}
    for key, name in (("2", "scratch"), ("A", "k")):
        given[ana.shown()] = name
        ana.press(key)
    ana.press("1")
    ana.saved()
    assert labels() == given


def test_a_double_enter_confirms_one_grid(ana):
    ana.press("g")
    ana.page.keyboard.press("Enter")
    ana.confirm()
    expect(ana.page.locator("#progress")).to_contain_text("24 labelled")
    expect(ana.page.locator("#grid .pick")).to_have_count(24)
    ana.page.keyboard.press("Enter")
    ana.saved()
    assert len(labels()) == 24
    assert ana.page.locator("#grid").bounding_box()["height"] < 657 - 90
    assert serious_findings(ana.page) == []


def test_typing_two_class_names_labels_nothing_and_enter_presses_a_focused_button(ana):
    ana.shown()
    ana.page.locator("#new-class").focus()
    ana.page.keyboard.type("stain\nsmudge\n")
    expect(ana.page.locator(".give")).to_have_count(13)
    first = ana.shown()
    ana.page.get_by_role("button", name="s Skip").press("Enter")
    expect(ana.page.locator(CROP)).not_to_have_attribute("data-id", first)
    ana.saved()
    assert labels() == {}


def test_a_tile_that_was_clicked_off_is_asked_without_the_rejected_class(ana):
    ana.press("g")
    off = ana.page.locator("#grid .tile").first.get_attribute("data-id")
    ana.page.locator("#grid .pick").first.click()
    ana.page.keyboard.press("1")
    expect(ana.page.locator("#confirm")).to_contain_text("Confirm 23")
    for key in "21":
        ana.page.keyboard.press(key)
    expect(ana.page.locator("#grid .pick")).to_have_count(24)
    ana.confirm()
    assert ana.shown() == off
    expect(ana.page.locator("#purpose")).to_contain_text("You clicked this one off")
    ana.page.keyboard.press("Enter")
    ana.saved()
    assert (len(labels()), off in labels()) == (24, False)


def test_a_refused_action_is_not_what_undo_takes_back(ana):
    ana.press("1")
    ana.page.locator("#new-class").fill("PIT")
    ana.page.keyboard.press("Enter")
    expect(ana.page.locator("#error")).to_contain_text("Not saved")
    ana.page.keyboard.press("Escape")
    ana.press("u")
    ana.saved()
    assert labels() == {}


def test_answers_outlast_a_reload_another_data_set_and_another_workspace(
    campaign, browser, tmp_path, monkeypatch
):
    port = free_port()
    with without_ray(campaign, port) as address:
        first = (ana := Engineer(browser, address, "Ana", {})).shown()
    ana.press("2")
    expect(ana.page.locator("#error")).to_contain_text("cannot be reached")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("DEFECTFARM_HOME", str(tmp_path / "elsewhere"))
        imported(tmp_path, "lot")
        with without_ray(Campaign.open("lot", ["model=svm"]), port):
            expect(ana.page.locator("#error")).to_contain_text("another workspace")
            ana.page.reload()
            expect(ana.page.locator("#error")).to_contain_text("keeps 1 answer for another")
            assert labels() == {}
    imported(tmp_path, "other")
    with without_ray(Campaign.open("other", ["model=svm"]), port):
        ana.page.goto(address)
        expect(ana.page).to_have_title("Labelling other")
        ana.saved()
    assert (labels(), labels("other")) == ({first: "scratch"}, {})
    ana.page.close()


def test_the_view_fits_a_laptop_grows_with_a_monitor_and_its_frame_moves(ana):
    ana.press("1")
    page, canvas = ana.page, ana.page.locator("#one canvas")
    assert page.evaluate("document.querySelector('main').scrollHeight <= innerHeight")
    assert serious_findings(page) == []
    ana.saved()
    page.get_by_role("button", name="Examples").click()
    page.locator("dialog .enlarge").click()
    expect(page.locator("dialog td", has_text="Ana")).to_be_visible()
    for _ in range(2):
        page.keyboard.press("Escape")
    before, box = canvas.screenshot(), canvas.bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 150, box["y"] + 90)
    page.mouse.up()
    assert canvas.screenshot() != before
    page.set_viewport_size({"width": 2560, "height": 1300})
    assert page.locator(CROP).bounding_box()["height"] > 2 * box["height"]
