"""The three shipped sweeps, sized to two cores.

python -m tests.benchmarks.sweeps DATA [--only NAME]
"""

from pathlib import Path

import pandas as pd
import typer

from tests.benchmarks.harness import cold_workspace, defectfarm, show

SWEEPS = {
    "crop": ["dataset=deeppcb", "epochs=3"],
    "dbscan": ["size=32", "budget=200", "trials=20"],
    "loss": [
        *("dataset=open", "synthetic_images=1400", "refit=false", "generator.pairs=800"),
        *("augmentations=classic+enhanced_cyclegan", "epochs=2", "trials=5"),
        "references="
        + str(
            [
                {"generator.alpha": alpha, "generator.beta": 0, "generator.gamma": gamma}
                for alpha, gamma in ((3, 0), (3, 1), (10, 1), (1, 1))
            ]
        ),
    ],
}


def main(data: Path, reports: Path | None = None, only: str | None = None):
    with cold_workspace():
        for name, file in (("deeppcb", "manifest.csv"), ("open", "good-or-open.csv")):
            defectfarm("import", data.resolve() / "deeppcb" / file, "--name", name)
        for name, overrides in SWEEPS.items():
            if only not in (None, name):
                continue
            run = defectfarm("run", f"jobs/sweep-{name}.yaml", *overrides)
            show(sweep=name, verdict=run["verdict"])
            print(pd.read_parquet(run["path"] + "/trials.parquet").round(4).to_csv(index=False))
            if reports:
                defectfarm("report", run["run"], "--out", reports / f"sweep-{name}.html")


if __name__ == "__main__":
    typer.run(main)
