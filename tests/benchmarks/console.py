"""The console's first screens, and a key to the next image, on a large synthetic workspace.

python -m tests.benchmarks.console FOLDER [--defects 300000] [--runs 1000] [--screenshots FOLDER]
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.workspace.runs import Run
from tests.benchmarks.harness import defectfarm, show
from tests.benchmarks.labelling import time_keys
from tests.benchmarks.left_out import use_workspace
from tests.benchmarks.synthetic import write_defects
from tests.console.engineer import CROP, Engineer, started
from tests.helpers import free_port
from tests.reports.pages import chromium, serious_findings

NAME, SIDE, ROUNDS = "large", 32, 5
SECONDS_TO_READ_AHEAD, SECONDS_FOR_RAY = 10, 30


def fill(folder, defects, runs):
    """One in twenty has a label. The runs are copies of one, with other settings."""
    table = pd.read_csv(manifest := write_defects(folder / "images", defects, SIDE))
    table.assign(label=table.label.where(table.index % 20 == 0, "")).to_csv(manifest, index=False)
    api.import_dataset(manifest, name=NAME)
    keys = ["model=compact", "epochs=1", "use_pool=false", f"size={SIDE}"]
    run = Run.open(
        defectfarm("run", "train", f"dataset={NAME}", *keys, f"promote_as={NAME}")["run"]
    )
    for number in range(runs - 1):
        copy, record = Run(run.folder.parent / f"train-copy-{number}"), run.record()
        record.job |= {"learning_rate": 10 ** -(number % 5), "seed": number}
        copy.set_state(run.state())
        record.save(copy.folder / "run.json")


def first_screen(browser, address, view, selector):
    """Seconds from a new tab's request until that part is painted."""
    page = browser.new_page(viewport={"width": 1366, "height": 657})
    page.goto(f"{address}/#/{view}", wait_until="commit")
    painted = "selector => document.querySelector(selector) && performance.now()"
    return page, page.wait_for_function(painted, arg=selector, timeout=0).json_value() / 1000


def main(folder: Path, defects: int = 300_000, runs: int = 1000, screenshots: Path | None = None):
    use_workspace(folder)
    if not Dataset.exists(NAME):
        fill(folder, defects, runs)
    run, like = api.show("models", NAME).origin["run"], Dataset.open(NAME)
    views = {
        "datasets": "table",
        f"datasets/{NAME}": ".tile img",
        f"datasets/{NAME}?class=class+3": ".tile img",
        f"datasets/{NAME}?wafer={like.table.wafer[like.rows('train')[-1]]}": ".tile img",
        "runs": "table",
        f"runs/{run}": "#notes p",
        f"compare?run={run}&run=train-copy-1": "table",
        "models": "table",
        f"models/{NAME}": "#qualification table",
        f"label/{NAME}": CROP,
    }
    with chromium() as browser, started(free_port(), "console") as (_, address):
        time.sleep(SECONDS_TO_READ_AHEAD)
        for number, (view, selector) in enumerate(views.items()):
            seconds = []
            for _ in range(ROUNDS):
                page, took = first_screen(browser, address, view, selector)
                seconds.append(took)
                if len(seconds) == ROUNDS:
                    page.wait_for_timeout(1000)
                    findings = serious_findings(page)
                    if screenshots:
                        page.screenshot(path=screenshots / f"{number}.png")
                page.close()
                time.sleep(SECONDS_FOR_RAY * (selector == CROP and len(seconds) == 1))
            show(view=view, first=seconds[0], later=np.median(seconds[1:]), axe=findings)
        engineer = Engineer(browser, f"{address}/#/label/{NAME}", "script", {})
        time_keys(engineer.page, lambda: engineer.press("1"), 150)


if __name__ == "__main__":
    typer.run(main)
