"""A scripted labeller at the page, who knows the true classes."""

import sys
from contextlib import contextmanager

import psutil
import requests
from playwright.sync_api import expect

from tests.helpers import background, wait_for


@contextmanager
def labelling(name, port, *settings):
    line = [sys.executable, "-m", "defectfarm", "label", name, *settings, "--port", str(port)]
    with background(line) as server:
        wait_for(lambda: requests.get(f"http://127.0.0.1:{port}"), ignoring=OSError)
        yield psutil.Process(server.pid), f"http://127.0.0.1:{port}"


class Engineer:
    def __init__(self, browser, address, name, truth):
        self.page, self.truth, self.seen, self.outside = browser.new_page(), truth, [], []

        def note(request):
            if not request.url.startswith((address, "data:", "blob:")):
                self.outside.append(request.url)

        self.page.on("request", note)
        self.page.on("pageerror", self.outside.append)
        self.page.goto(address)
        self.page.locator("#by").fill(name)
        self.page.keyboard.press("Enter")

    def add_class(self, name):
        self.page.locator("#new-class").fill(name)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_label(f"Rename or merge {name}", exact=True)).to_be_visible()

    def shown(self):
        self.page.locator("#crop").wait_for()
        return self.page.locator("#crop").get_attribute("data-id")

    def press(self, key):
        self.shown()
        self.page.keyboard.press(key)

    def key_for(self, id_):
        return str(sorted(set(self.truth.values())).index(self.truth[id_]) + 1)

    def label(self):
        """A second look is answered, and not counted again."""
        id_ = self.shown()
        if self.page.locator("#purpose").get_attribute("data-purpose") != "second look":
            self.seen.append(id_)
        self.page.keyboard.press(self.key_for(id_))
