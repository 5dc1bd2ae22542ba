"""Uses the form at /docs in a browser. Its event loop cannot share a process with Serve's."""

import json
import sys

from tests.reports.pages import chromium, serious_findings

if __name__ == "__main__":
    address, model, folder = sys.argv[1:]
    with chromium() as browser:
        page, errors = browser.new_page(), []
        page.goto(f"{address}/docs")
        page.get_by_label("Model").select_option(model)
        page.get_by_label("column").fill("4")
        for label, file in (("Images", "defect"), ("The view side", "side"), ("Its row", None)):
            page.get_by_role("button", name="Classify").click()
            errors.append(page.get_by_role("alert").inner_text())
            field = page.get_by_label(label)
            field.set_input_files(f"{folder}/{file}.png") if file else field.fill("4")
        page.keyboard.press("Enter")
        page.locator("td").first.wait_for()
        answer = page.locator("td").all_inner_texts()
        print(json.dumps({"errors": errors, "answer": answer, "findings": serious_findings(page)}))
