"""From a key to the next image on screen, in Chromium, while the model trains on the same cores.

python -m tests.benchmarks.labelling DATA
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from tests.benchmarks.harness import cold_workspace, show
from tests.console.engineer import Engineer, labelling
from tests.helpers import free_port
from tests.reports.pages import chromium

STOPWATCH = """() => {
  window.waits = [];
  const crop = () => document.querySelector("#one .crops img");
  addEventListener("keydown", async ({ timeStamp }) => {
    const before = crop().dataset.id;
    const isTraining = document.getElementById("learner").textContent.includes("background");
    do await new Promise(requestAnimationFrame);
    while (crop().dataset.id === before || !crop().complete);
    setTimeout(() => waits.push([performance.now() - timeStamp, +isTraining]));  // after the paint
  }, true);
}"""


def time_keys(page, press, count):
    page.evaluate(STOPWATCH)
    for _ in range(count):
        press()
        page.wait_for_timeout(400)
    waits, training = np.array(page.evaluate("waits")).T
    for name, found in {"all": waits, "while training": waits[training > 0]}.items():
        show(keys=name, count=len(found), p50_p99_max_ms=[*np.percentile(found, [50, 99, 100])])


def main(data: Path, labels: int = 250, screenshots: Path | None = None):
    manifest = data.resolve() / "deeppcb/manifest.csv"
    with cold_workspace() as folder, chromium() as browser:
        api.import_dataset(manifest, name="known")
        truth = Dataset.open("known").table.set_index("id").label.to_dict()
        table = pd.read_csv(manifest).drop(columns="label")
        table.assign(image=f"{manifest.parent}/" + table.image).to_csv(
            folder / "m.csv", index=False
        )
        api.import_dataset(folder / "m.csv", name="boards")
        with labelling("boards", free_port()) as (_, address):
            engineer = Engineer(browser, address, "script", truth)
            page = engineer.page
            for name in sorted(set(truth.values())):
                engineer.add_class(name)
            time_keys(page, engineer.label, labels)
            show(page=[page.locator(f"#{part}").inner_text() for part in ("accuracy", "learner")])
            for view in ("one", "grid") if screenshots else ():
                page.screenshot(path=screenshots / f"{view}.png")
                page.keyboard.press("g")
                page.wait_for_timeout(1500)


if __name__ == "__main__":
    typer.run(main)
