"""Opens a report as a reader would, and checks any page with axe-core."""

import re

from tests.helpers import ROOT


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
    page.evaluate((ROOT / "node_modules/axe-core/axe.min.js").read_text())
    return [
        (found["id"], found["nodes"][0]["html"][:200])
        for found in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        if found["impact"] in ("serious", "critical")
    ]
