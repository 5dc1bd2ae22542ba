"""The command's own server, with real Ray, in a real browser."""

import pytest
import requests
from playwright.sync_api import expect

from defectfarm import api
from defectfarm.console.event_log import EventLog
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from tests.console.engineer import CROP, Engineer, labelling
from tests.helpers import QUICK_LABELLING, free_port

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_a_campaign_from_two_browsers_through_a_kill_to_a_promoted_model(
    unlabelled, browser, tmp_path
):
    (name, truth), port = unlabelled, free_port()
    classes = sorted(set(truth.values()))
    with labelling(name, port, *QUICK_LABELLING) as (server, address):
        ana, bo = (Engineer(browser, address, who, truth) for who in ("Ana", "Bo"))
        for label in [*classes, HOSTILE]:
            ana.add_class(label)
        expect(bo.page.locator(".give")).to_have_count(7)
        expect(bo.page.locator(".give").last).to_contain_text(HOSTILE)
        for _ in range(25):
            ana.label(), bo.label()
        assert len({*ana.seen, *bo.seen}) == 50

        mistake = ana.shown()
        ana.press("7")
        ana.press("u")
        assert ana.shown() == mistake
        ana.press("s")
        expect(ana.page.locator("#accuracy")).to_contain_text("random checks.")
        expect(ana.page.locator("#learner")).to_contain_text("compact, from")
        while not ana.page.locator("#similar img").count():
            ana.label()
        expect(ana.page.locator("#purpose")).to_contain_text("The model suggests")

        ana.page.keyboard.press("g")
        expect(ana.page.locator("#grid .pick")).to_have_count(24)
        ana.page.locator("#grid .pick").first.click()
        ana.confirm()
        expect(ana.page.locator("#one")).to_be_visible()
        ana.page.once("dialog", lambda dialog: dialog.accept("good"))
        ana.page.get_by_label(f"Rename or merge {HOSTILE}").click()
        expect(ana.page.locator(".give")).to_have_count(6)
        for engineer in (ana, bo):
            expect(engineer.page.locator("#saved")).to_have_text("All saved")

        for process in [server, *server.children(recursive=True)]:
            process.kill()
        log = EventLog(Dataset.open(name))
        assert (log.labels != "").sum() == len(ana.seen) + len(bo.seen) + 23
        for who, engineer in (("Ana", ana), ("Bo", bo)):
            given = [log.given[log.rows[id_]] for id_ in engineer.seen]
            assert [(e.by, e.name) for e in given] == [(who, truth[id_]) for id_ in engineer.seen]
        assert log.skipped == {log.rows[mistake]}
        bo.label()
        expect(bo.page.locator("#error")).to_contain_text("cannot be reached")

    with labelling(name, port) as (_, address):
        expect(bo.page.locator("#saved")).to_have_text("All saved")
        for _ in range(30):
            bo.label()
        bo.page.locator("#finish").click()
        expect(bo.page.locator("#run")).to_contain_text("defectfarm promote")
        run = bo.page.locator("#run").inner_text().split()[-3]
        assert ana.outside == bo.outside == []
    stored = Dataset.open(name).table.set_index("id").label
    assert stored[bo.seen].tolist() == [truth[id_] for id_ in bo.seen]
    model = api.promote(run, name)
    assert (model["calibrated"], model["preprocessing"]["size"]) == (True, 16)
    api.delete("models", name)


def test_only_the_page_itself_may_post_and_a_key_is_asked_for(
    unlabelled, browser, ray_cluster, monkeypatch
):
    name, truth = unlabelled
    event = {"action": "add", "by": "Ana", "name": "a"}
    with (
        pytest.raises(UserError, match="Set DEFECTFARM_API_KEY"),
        api.label(name, *QUICK_LABELLING, host="0.0.0.0"),
    ):
        pass
    with api.label(name, port=0) as address:
        for headers in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Host": "example.org"},
            {"Content-Type": "text/plain"},
        ):
            assert (
                requests.post(
                    f"{address}/api/datasets/{name}/events", json=event, headers=headers
                ).status_code
                == 401
            )
        assert EventLog(Dataset.open(name)).classes == []
        sealed = Dataset.open(name).table.query("split == 'test'").id.iloc[0]
        assert requests.get(f"{address}/api/datasets/{name}/frames/{sealed}").status_code == 404

    monkeypatch.setenv("DEFECTFARM_API_KEY", key := "sixteen-or-more-characters")
    with api.label(name, port=0) as address:
        assert requests.post(f"{address}/api/datasets/{name}/events", json=event).status_code == 401
        page = Engineer(browser, address, "Ana", truth).page
        page.locator("#key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator(CROP)).to_be_visible()
