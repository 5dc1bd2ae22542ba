"""Opens a report as a reader would."""


def open_page(browser, file):
    """Fails on a script, a request or a picture that does not draw."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(address := f"file://{file}")
    assert events == [address]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page
