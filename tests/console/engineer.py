"""A scripted labeller at the page, who knows the true classes."""

import sys
from contextlib import contextmanager

import psutil
import requests
from playwright.sync_api import expect

from defectfarm.console.app import build_app
from defectfarm.console.open_datasets import OpenDatasets
from defectfarm.console.run_index import RunIndex
from defectfarm.web.sockets import BackgroundServer, listening
from tests.helpers import background, wait_for

CROP = '#one img[alt="The defect"]'


@contextmanager
def started(port, *arguments):
    """The command itself."""
    line = [sys.executable, "-m", "defectfarm", *arguments, "--port", str(port)]
    with background(line) as server:
        wait_for(lambda: requests.get(f"http://127.0.0.1:{port}"), ignoring=OSError)
        yield psutil.Process(server.pid), f"http://127.0.0.1:{port}"


def labelling(name, port, *settings):
    return started(port, "label", name, *settings)


@contextmanager
def without_ray(campaign=None, port=0):
    """The real server in this process. Nothing learns in the background, so it starts at once."""
    opened = OpenDatasets()
    if campaign:
        opened.add(campaign)
    app = build_app(opened, RunIndex(), None, campaign.dataset.record.name if campaign else "")
    with listening("127.0.0.1", port) as listener:
        server = BackgroundServer(app, listener)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.stop(seconds=3)
            opened.close()


class Engineer:
    def __init__(self, browser, address, name, truth):
        self.page = browser.new_page(viewport={"width": 1366, "height": 657})
        self.truth, self.seen, self.outside = truth, [], []

        def note(request):
            if not request.url.startswith((address.partition("#")[0], "data:", "blob:")):
                self.outside.append(request.url)

        self.page.on("request", note)
        self.page.on("pageerror", self.outside.append)
        self.page.goto(address)
        self.page.locator("#by").fill(name)
        self.page.keyboard.press("Enter")

    def add_class(self, name):
        self.page.locator("#new-class").fill(name)
        self.page.keyboard.press("Enter")
        self.page.keyboard.press("Escape")
        expect(self.page.get_by_label(f"Rename or merge {name}", exact=True)).to_be_visible()

    def shown(self):
        self.page.locator(CROP).wait_for()
        return self.page.locator(CROP).get_attribute("data-id")

    def press(self, key):
        self.shown()
        self.page.keyboard.press(key)

    def saved(self):
        expect(self.page.locator("#saved")).to_have_text("All saved")

    def confirm(self):
        expect(self.page.locator("#confirm")).to_have_attribute("aria-disabled", "false")
        self.page.keyboard.press("Enter")

    def key_for(self, id_):
        return str(sorted(set(self.truth.values())).index(self.truth[id_]) + 1)

    def label(self):
        """A second look is answered, and not counted again."""
        id_ = self.shown()
        if self.page.locator("#purpose").get_attribute("data-purpose") != "second look":
            self.seen.append(id_)
        self.page.keyboard.press(self.key_for(id_))
