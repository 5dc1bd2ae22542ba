"""The filter's effect on synthetic wafers, with classes tied and not tied to the clusters.

python -m tests.benchmarks.spatial_filter
"""

from pathlib import Path

import typer

from tests.benchmarks.harness import cold_workspace, defectfarm, show


def main(reports: Path | None = None):
    for name in ("demo-wafers", "demo-wafers-untied"):
        with cold_workspace():
            run = defectfarm("run", "jobs/simulate-filter.yaml", f"dataset={name}")
            show(data=name, verdict=run["verdict"], arms=run["metrics"]["arms"])
            if reports:
                defectfarm("report", run["run"], "--out", reports / f"{name}.html")


if __name__ == "__main__":
    typer.run(main)
