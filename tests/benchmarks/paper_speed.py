"""The paper's network and recipe, 2 seeds of 4 rounds, beside the plain PyTorch loop.

Also times the compact network to the plain loop's final accuracy on DeepPCB.
    python -m tests.benchmarks.paper_speed DATA
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from tests.benchmarks.harness import (
    PAPER_CROPS,
    YARDSTICKS,
    cold_workspace,
    defectfarm,
    show,
    timed,
)

ROUNDS = 4
SEEDS = 2


def plain(manifest, crop):
    """Both seeds side by side with one thread each, which beats taking them in turn with two."""

    def one(seed):
        options = {"crop": crop, "rounds": ROUNDS, "seed": seed, "threads": 1}
        script = [sys.executable, YARDSTICKS / "plain_active_learning.py", manifest]
        flags = [f"--{name}={value}" for name, value in options.items()]
        lines = subprocess.check_output([*script, *flags], text=True).splitlines()
        return pd.DataFrame(map(json.loads, lines))

    with ThreadPoolExecutor(SEEDS) as pool:
        return list(pool.map(one, range(SEEDS)))


def ours(manifest, job, *overrides, cores=None):
    """From the image files to the report, with Ray's start."""
    with cold_workspace():
        defectfarm("import", manifest, "--name", "data", cores=cores)
        run = defectfarm("run", job, "dataset=data", *overrides, cores=cores)
        curves = pd.read_parquet(Path(run["path"]) / "curves.parquet")
    return [seed for _, seed in curves[curves.split == "test"].groupby("seed")]


def accuracies(curves):
    return np.array([curve.accuracy for curve in curves]).tolist()


def time_to_accuracy(manifest, plain_curves, budget):
    """The plain loop's stored full curve, with its times scaled by the run just made."""
    stored = pd.read_json(YARDSTICKS / "curve-deeppcb.jsonl", lines=True)
    scale = np.mean([curve.seconds.iloc[-1] for curve in plain_curves]) / stored.seconds[ROUNDS - 1]
    plain_seconds = scale * stored.seconds.iloc[-1]
    job = ["jobs/simulate.yaml", "arms.random=null", "seeds=1", "workers=1", f"budget={budget}"]
    job += ["model=compact", "use_pool=false", "start=50", "query=25", "strategy=least_margin"]
    seconds, [curve] = timed(ours, manifest, *job, cores="0")
    show(
        plain_accuracy=stored.accuracy.iloc[-1],
        plain_core_seconds=plain_seconds,
        accuracy=curve.accuracy.iloc[-1],
        whole_command_core_seconds=seconds,
        whole_command_ratio=plain_seconds / seconds,
        loop_core_seconds=curve.seconds.iloc[-1],
        loop_ratio=plain_seconds / curve.seconds.iloc[-1],
    )


def main(data: Path, budget: int = 100, only: str | None = None):
    for name in [only] if only else PAPER_CROPS:
        manifest, crop = data.resolve() / name / "manifest.csv", PAPER_CROPS[name]
        plain_seconds, curves = timed(plain, manifest, crop)
        show(data=name, plain_seconds=plain_seconds, accuracy=accuracies(curves))
        for precision in ("auto", "float32"):
            job = [
                "jobs/simulate-paper.yaml",
                "arms={cnn: {filter: {scope: none}}}",
                *(f"crop={crop}", f"rounds={ROUNDS}", f"seeds={SEEDS}", f"precision={precision}"),
            ]
            seconds, found = timed(ours, manifest, *job)
            ratio = plain_seconds / seconds
            show(precision=precision, seconds=seconds, ratio=ratio, accuracy=accuracies(found))
        if name == "deeppcb":
            time_to_accuracy(manifest, curves, budget)


if __name__ == "__main__":
    typer.run(main)
