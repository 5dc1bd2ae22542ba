"""Opens a report as a reader would, and checks any page with axe-core."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"


@contextmanager
def chromium():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


def open_page(browser, file):
    """Fails on a script, a request or a picture that does not draw."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(address := f"file://{file}")
    assert events == [address]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not re.search(
        r"\bnan\b|± \d{3}|(?<![\d,.])1 (wafer|label|trial|seed)s", page.inner_text("body")
    )
    return page


def serious_findings(page):
    page.evaluate(AXE.read_text())
    return [
        (found["id"], found["nodes"][0]["html"][:200])
        for found in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        if found["impact"] in ("serious", "critical")
    ]
