"""What a user gets with no keys set: accuracy, time to a model, and requests a second.

python -m tests.benchmarks.no_keys DATA FOLDER [PART...] --release CHECKOUT

FOLDER is a workspace that the parts share. They run in the order in which they are written here.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import pandas as pd
import requests
import typer

from defectfarm import api
from tests.benchmarks.harness import ROOT, defectfarm, show, timed
from tests.benchmarks.load import form, rate, server

OPTICAL = "wafer-optical"
LABELS = {OPTICAL: (50, 100, 200, 250, 600, 700), "deeppcb": (50, 100, 200, 250, 600)}
SECONDS = 15


def first_model(data, name, root=ROOT):
    """From an empty cache."""
    cache = os.environ["DEFECTFARM_CACHE"] + ("" if root == ROOT else "-release")
    with patch.dict(os.environ, PYTHONPATH=str(root / "lib"), DEFECTFARM_CACHE=cache):
        importing, _ = timed(defectfarm, "import", data / OPTICAL / "manifest.csv", "--name", name)
        training, run = timed(defectfarm, "run", "train", f"dataset={name}", f"promote_as={name}")
    show(model=name, seconds=importing + training, speed=run.get("speed"), verdict=run["verdict"])


def students(data):
    seconds, run = timed(defectfarm, "run", "distil", f"dataset={OPTICAL}", "promote_as=student")
    cascade = api.promote(run["run"], "cascade", "cascade-seed0")
    show(seconds=seconds, verdict=run["verdict"], student=run["speed"], cascade=cascade.speed)


def tested(data):
    table = pd.read_csv(data / OPTICAL / "manifest.csv").query("split == 'test'")
    return table.assign(image=[str(data / OPTICAL / name) for name in table.image])


def automatic(data):
    """On the test split, as `predict` answers it."""
    table = tested(data)
    for model in (OPTICAL, "student", "cascade"):
        api.review(model, precision=0.95)
        answers = pd.DataFrame(api.predict(model, table).predictions)
        right, taken = answers.label.to_numpy() == table.label, ~answers.review.to_numpy()
        show(model=model, accuracy=right.mean(), share=taken.mean(), precision=right[taken].mean())


def curves(data, name):
    """Scores between two rounds are interpolated."""
    defectfarm("import", data / name / "manifest.csv", "--name", name)
    keys = [f"dataset={name}", f"budget={LABELS[name][-1]}", "arms.random=null"]
    seconds, run = timed(defectfarm, "run", "simulate", *keys)
    for split, rounds in pd.read_parquet(Path(run["path"]) / "curves.parquet").groupby("split"):
        mean = rounds.groupby("labels").accuracy.mean()
        show(split=split, accuracy={n: np.interp(n, mean.index, mean) for n in LABELS[name]})
    show(data=name, seconds=seconds, verdict=run["verdict"])


def peer(data, core_seconds):
    line = [sys.executable, "-m", "tests.benchmarks.yardsticks.timm_recipe", "train"]
    given = [data / OPTICAL / "manifest.csv", peer_file(), core_seconds]
    show(timm=json.loads(subprocess.check_output([*line, *map(str, given)], cwd=ROOT)))


def peer_file():
    return Path(os.environ["DEFECTFARM_HOME"]) / "peer.onnx"


def serving(data):
    """Whole test frames, with their positions, from a client on the same cores."""
    table = tested(data).sample(400, random_state=0)
    forms = [
        form([Path(row.image).read_bytes()], pixel_x=str(row.pixel_x), pixel_y=str(row.pixel_y))
        for row in table.itertuples()
    ]
    bodies, headers = [body for body, _ in forms], forms[0][1]

    def measure(name, url):
        full = rate(url, bodies, headers, SECONDS, 8)["requests_per_second"]
        half = p99(partial(requests.post, url, headers=headers), bodies, full / 2)
        show(model=name, requests_per_second=full, p99_ms_at_half_load=half)

    with server("defectfarm", "serve", "--replicas", "2") as address:
        for model in ("release", OPTICAL, "cascade", "student"):
            measure(model, f"{address}/v1/models/{model}/predict")
    peer_server = "tests.benchmarks.yardsticks.timm_recipe"
    with server(peer_server, "serve", peer_file(), health="/health") as address:
        measure("timm and LitServe", f"{address}/predict")


def p99(post, bodies, a_second):
    """Requests arrive at random times, whether or not the earlier ones have been answered."""
    gaps = np.random.default_rng(0).exponential(1 / a_second, round(a_second * SECONDS))

    def ask(number, due):
        time.sleep(max(0, due - time.perf_counter()))
        post(bodies[number % len(bodies)]).raise_for_status()
        return time.perf_counter() - due

    with ThreadPoolExecutor(32) as pool:
        seconds = list(pool.map(ask, range(len(gaps)), time.perf_counter() + gaps.cumsum()))
    return 1000 * np.percentile(seconds, 99)


def main(
    data: Path,
    folder: Path,
    parts: Annotated[list[str] | None, typer.Argument()] = None,
    release: Annotated[Path, typer.Option(help="A checkout of 0.1.0.")] = ...,
    peer_seconds: int = 600,
):
    os.environ.update(DEFECTFARM_HOME=str(folder), DEFECTFARM_CACHE=str(folder / "cache"))
    known = {
        "train": partial(first_model, name=OPTICAL),
        "release": partial(first_model, name="release", root=release.resolve()),
        "distil": students,
        "automatic": automatic,
        "curves": partial(curves, name=OPTICAL),
        "peer": partial(peer, core_seconds=peer_seconds),
        "serving": serving,
        "deeppcb": partial(curves, name="deeppcb"),
    }
    for part in parts or known:
        known[part](data.resolve())


if __name__ == "__main__":
    typer.run(main)
