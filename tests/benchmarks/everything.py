"""Times every command, job kind, Python function and endpoint, each beside its limit.

A limit is the bare work, in plain Python on the same cores, plus for a command the imports that
no program could do that work without. All inputs are synthetic, and nothing was tuned on them.
    python -m tests.benchmarks.everything [commands] [jobs] [endpoint] [scale]
"""

import multiprocessing
import subprocess
import sys
from functools import cache
from typing import Annotated

import pandas as pd
import typer

from defectfarm import api
from defectfarm.data.datasets import Dataset
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.export import to_onnx
from defectfarm.registry.trained import TrainedModel
from defectfarm.workspace.runs import Run
from tests.benchmarks import queries
from tests.benchmarks.bare import Bare
from tests.benchmarks.harness import cold_workspace, measured, show, timed
from tests.benchmarks.import_speed import decode
from tests.benchmarks.load import form, inference, rate, server
from tests.benchmarks.synthetic import write_defects
from tests.helpers import run_inline

INPUTS = {
    "grey, 48 px, 40 classes": {"size": 48, "channels": 1, "classes": 40},
    "colour, 80 px, 2 classes": {"size": 80, "channels": 3, "classes": 2},
}
COUNTS = (900, 9000)
BRIEF = ["model=compact", "size=32", "epochs=2", "seeds=2"]
RARE = ["good=class 0", "size=32", "seeds=2"]
JOBS = {
    "train": BRIEF,
    "distil": [*BRIEF, "pupil_steps=200"],
    "simulate": [*BRIEF, "budget=80"],
    "sweep-crop": ["size=32", "epochs=1", "folds=2", "trials=2", "refit=false"],
    "synthesize": [
        *RARE,
        "generator={size: 32, width: 8, pairs: 100, beta: 0, gamma: 0}",
        "synthetic_images=50",
    ],
    "compare": [*RARE, "recognisers=compact", "augmentations=classic", "epochs=2"],
    "cluster": ["recogniser=autoencoder_kmeans", "size=32", "epochs=1"],
}
TABLES, NETWORKS = "import pandas, PIL.Image", "import torch, pandas, onnxscript"
RAY = """
from defectfarm.farm.startup import private_ray
import ray, torch, pandas
with private_ray():
    ray.get([ray.remote(lambda: bool(torch.ones(1)) and pandas.NA).remote() for _ in range(2)])
"""


@cache
def starting(code):
    return min(timed(subprocess.run, [sys.executable, "-c", code], check=True)[0] for _ in range(2))


def line(what, limit, seconds, **facts):
    show(what=what, **facts, seconds=seconds, limit=limit, times_the_limit=seconds / limit)


def both(arguments, function, work, imports, **facts):
    """As a command, and as its function in this process, which has its imports."""
    cost, result = measured(*arguments)
    line(arguments[0], work + starting(imports), **cost, **facts)
    seconds = timed(function)[0]
    show(what=f"api: {arguments[0]}", **facts, seconds=seconds, **({"limit": work} if work else {}))
    return result


def on_all_cores(function, items):
    with multiprocessing.get_context("fork").Pool() as pool:
        return timed(pool.map, function, items)[0]


def files_of(manifest):
    return [manifest.parent / name for name in pd.read_csv(manifest).image]


def bare_seconds(files):
    """Decoding and the ONNX session of the model `m`."""
    return on_all_cores(_answer, [files[start : start + 64] for start in range(0, len(files), 64)])


def _answer(files):
    _bare(str(Bundle.open("m").folder / "model.onnx"))([file.read_bytes() for file in files])


_bare = cache(Bare)


def quick_model(size):
    return run_inline(
        {"kind": "train", "dataset": "d", "model": "compact", "size": size, "epochs": 1}
    )


def commands(folder):
    for (kind, shape), count in ((entry, count) for entry in INPUTS.items() for count in COUNTS):
        with cold_workspace() as place:
            _commands(
                write_defects(place / "in", count, **shape), shape["size"], data=kind, rows=count
            )


def _commands(manifest, size, **facts):
    files, out = files_of(manifest), manifest.with_name("out.parquet")
    decoding = on_all_cores(decode, files)
    both(["inspect", manifest], lambda: api.inspect(manifest), decoding, TABLES, **facts)
    both(
        ["import", manifest, "--name", "d"],
        lambda: api.import_dataset(manifest, name="e"),
        decoding,
        TABLES,
        **facts,
    )
    run = quick_model(size)
    export = timed(to_onnx, TrainedModel.load(run.unit_folder("seed0")).classifier)[0]
    both(
        ["promote", run.id, "--as", "m"],
        lambda: api.promote(run.id, "m"),
        export,
        NETWORKS,
        **facts,
    )
    bare, runtime = bare_seconds(files), TABLES + ", onnxruntime"
    both(
        ["predict", "m", manifest, "--out", out],
        lambda: api.predict("m", manifest, out=out),
        bare,
        runtime,
        **facts,
    )
    tested = bare * len(Dataset.open("d").labelled("test")) / len(files)
    both(["evaluate", "m", "d"], lambda: api.evaluate("m", "d"), tested, runtime, **facts)
    if facts["rows"] == COUNTS[0]:
        line("predict, one image", starting(runtime), **measured("predict", "m", files[0])[0])
        line(
            "--help",
            starting("import typer, rich.console"),
            min(
                timed(subprocess.check_output, [sys.executable, "-m", "defectfarm", "--help"])[0]
                for _ in range(3)
            ),
        )
        for arguments, function in {
            ("runs",): api.runs,
            ("models",): api.models,
            ("datasets",): api.datasets,
            ("jobs",): api.jobs,
            ("report", run.id): lambda: api.report(run.id),
            ("review", "m", "--below", "0.5"): lambda: api.review("m", below=0.6),
            ("rollback", "m"): lambda: api.rollback("m"),
        }.items():
            both(arguments, function, 0, "import typer, pydantic, pyarrow.fs")


def jobs(folder):
    """The limit is Ray's start with torch in two workers, and the units' own time on two cores."""
    for count in COUNTS:
        api.import_dataset(write_defects(folder / f"{count}", count, 40, 3, 2), name=f"d{count}")
        for name, settings in JOBS.items():
            cost, result = measured("run", name, f"dataset=d{count}", *settings)
            units = [unit.seconds for unit in Run.open(result["run"]).finished_units()]
            line(f"run {name}", starting(RAY) + max(sum(units) / 2, *units), **cost, rows=count)
        batch = folder / f"batch{count}"
        table = pd.read_csv(folder / f"{count}/m.csv")
        table.assign(label=table.label[:200]).to_csv(folder / f"{count}/few.csv", index=False)
        api.import_dataset(folder / f"{count}/few.csv", name=f"few{count}")
        cost, _ = measured("label", f"few{count}", *BRIEF[:3], "--out", batch)
        line("label --out", starting("import torch._dynamo, pandas"), **cost, rows=count)


def endpoint(folder):
    files = files_of(write_defects(folder / "served", 900, 80, 3, 2))
    api.import_dataset(folder / "served/m.csv", name="d")
    api.promote(quick_model(80).id, "m")
    an_image, file = bare_seconds(files * 10) / len(files) / 10, files[0].read_bytes()
    with server("defectfarm", "serve", "--replicas", "2") as address:
        for count in (1, 10, 100):
            for path, request in {
                "v1/models/m/predict": form,
                "v2/models/m/infer": inference,
            }.items():
                found = rate(f"{address}/{path}", *request([file] * count), 3)
                line(path, an_image * count, 1 / found["requests_per_second"], images=count)


def scale(folder):
    """300,000 defects from 10,000 wafers."""
    files = files_of(manifest := write_defects(folder / "many", 300_000))
    limit = on_all_cores(decode, files) + starting(TABLES)
    line("import", limit, **measured("import", manifest, "--name", "many")[0], rows=len(files))
    pd.read_csv(manifest)[:900].to_csv(folder / "many/few.csv", index=False)
    api.import_dataset(folder / "many/few.csv", name="d")
    api.promote(quick_model(64).id, "m")
    limit = bare_seconds(files[:60_000]) * 5 + starting(TABLES + ", onnxruntime")
    line(
        "predict",
        limit,
        **measured("predict", "m", manifest, "--out", folder / "out.parquet", as_json=False)[0],
        rows=len(files),
    )
    queries.main()


def main(parts: Annotated[list[str] | None, typer.Argument()] = None):
    for part in (commands, jobs, endpoint, scale):
        if not parts or part.__name__ in parts:
            with cold_workspace() as folder:
                part(folder)


if __name__ == "__main__":
    typer.run(main)
