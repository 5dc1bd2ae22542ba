"""Times every command, job kind, Python function and endpoint, each beside its limit.

A limit is the bare work, in plain Python on the same cores, plus for a command the imports that
no program could do that work without. All inputs are synthetic, and nothing was tuned on them.
    python -m tests.benchmarks.everything [commands] [reports] [jobs] [synthesis] [labels] ...
"""

import multiprocessing
import subprocess
import sys
import time
from functools import cache, partial
from itertools import product
from typing import Annotated

import numpy as np
import pandas as pd
import requests
import typer

from defectfarm import api
from defectfarm.data import images
from defectfarm.data.demo.epoxy import drops
from defectfarm.data.store.datasets import Dataset
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.export import to_onnx
from defectfarm.registry.trained import TrainedModel
from defectfarm.workspace.runs import Run
from tests.benchmarks import queries
from tests.benchmarks.bare import Bare
from tests.benchmarks.harness import cold_workspace, measured, memory_of_children, show, timed
from tests.benchmarks.import_speed import decode
from tests.benchmarks.load import form, inference, rate, server
from tests.benchmarks.synthetic import write_defects
from tests.helpers import free_port, run_inline, wait_for

INPUTS = {
    "grey, 48 px, 40 classes": {"size": 48, "channels": 1, "classes": 40},
    "colour, 80 px, 2 classes": {"size": 80, "channels": 3, "classes": 2},
}
COUNTS = (900, 9000)
BRIEF = ["model=compact", "size=32", "epochs=2", "seeds=2"]
RARE = ["good=class 0", "size=32", "seeds=2"]
JOBS = {
    "train": BRIEF,
    "distil": [*BRIEF, "student_steps=200"],
    "simulate": [*BRIEF, "budget=80"],
    "sweep-crop": ["size=32", "epochs=1", "folds=2", "trials=2", "refit=false"],
    "synthesize": [
        *RARE,
        "generator={size: 32, width: 8, pairs: 100, beta: 0, gamma: 0}",
        "synthetic_images=50",
        "classes=class 1",
    ],
    "compare": [
        *RARE,
        "recognisers=compact",
        "augmentations=classic",
        "epochs=2",
        "false_alarm_rate=0.5",
    ],
    "cluster": ["recogniser=autoencoder_kmeans", "size=32", "epochs=1"],
}
GRAFTS = ["good=class 0", "restorer_steps=50"]
SYNTHESIS = {
    "run synthesize, transplants": ["synthesize", *RARE, *GRAFTS],
    "run train, top_up": ["train", *BRIEF, *GRAFTS, "top_up=300"],
    "run compare, transplants": ["compare", *JOBS["compare"], *GRAFTS, "augmentations=transplant"],
}
VERBS = ("show", "delete", "--back", "--maps", "--report")
TABLES, NETWORKS = "import pandas, PIL.Image", "import torch, pandas, onnxscript"
RAY = """
from defectfarm.farm.startup import private_ray
import ray, torch, pandas
with private_ray():
    ray.get([ray.remote(lambda: bool(torch.ones(1)) and pandas.NA).remote() for _ in range(2)])
"""
STOCK_TRAIN = """
from defectfarm.farm.startup import private_ray
import tempfile, ray.train.torch
with private_ray(), tempfile.TemporaryDirectory() as folder:
    where = ray.train.RunConfig(storage_path=folder)
    ray.train.torch.TorchTrainer(lambda: None, run_config=where).fit()
"""
STOCK_SERVE = """
from defectfarm.farm.startup import private_ray
from ray import serve
with private_ray():
    serve.start(http_options={"port": %d})
    serve.run(serve.deployment(lambda: None, name="empty").bind())
    serve.shutdown()
"""
RECORDS = "import typer, pydantic, pyarrow.fs"


def starting(code):
    """With the command line's settings of the garbage collector, which make imports quicker."""
    quicker = "import atexit, gc; gc.set_threshold(50_000); atexit.register(gc.freeze)\n"
    line = [sys.executable, "-c", quicker + code]
    return min(timed(subprocess.run, line, check=True, capture_output=True)[0] for _ in range(2))


ray_start = cache(partial(starting, RAY))


def line(what, limit, seconds, **facts):
    show(what=what, **facts, seconds=seconds, limit=limit, times_the_limit=seconds / limit)


def both(arguments, function, work, imports, **facts):
    """As a command, and as its function in this process, which has its imports."""
    cost, result = measured(*arguments)
    name = " ".join(a for a in map(str, arguments) if a in (arguments[0], *VERBS))
    line(name, work + starting(imports), **cost, **facts)
    seconds = timed(function)[0]
    show(what=f"api: {name}", **facts, seconds=seconds, **({"limit": work} if work else {}))
    return result


def page_loads(arguments, limit, **facts):
    began = time.perf_counter()
    with server("defectfarm", *arguments, health="/"):
        line(f"{arguments[0]}, until its page loads", limit, time.perf_counter() - began, **facts)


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


def on_every_input(part):
    for (kind, shape), count in product(INPUTS.items(), COUNTS):
        with cold_workspace() as place:
            part(write_defects(place / "in", count, **shape), shape["size"], data=kind, rows=count)


def commands(folder):
    on_every_input(_commands)
    both(
        ["generate", "demo-epoxy", folder / "a"],
        lambda: api.generate("demo-epoxy", folder / "b"),
        timed(lambda: [images.encode(frame) for frame, _ in drops()])[0],
        TABLES,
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
        ("runs", "show", run.id): lambda: api.show("runs", run.id),
        ("models", "show", "m"): lambda: api.show("models", "m"),
        ("report", run.id): lambda: api.report(run.id),
        ("review", "m", "--below", "0.5"): lambda: api.review("m", below=0.6),
        ("rollback", "m"): lambda: api.rollback("m"),
    }.items():
        both(arguments, function, 0, RECORDS, **facts)
    both(["datasets", "show", "e"], lambda: api.show("datasets", "e"), 0, TABLES, **facts)
    api.import_dataset(manifest, name="f")
    both(["datasets", "delete", "e"], lambda: api.delete("datasets", "f"), 0, TABLES, **facts)


def reports(folder):
    on_every_input(_reports)


def _reports(manifest, size, **facts):
    """A report's limit has the import of Matplotlib, and nothing for drawing."""
    api.import_dataset(manifest, name="d")
    api.promote((run := quick_model(size)).id, "m")
    files, page = files_of(manifest), manifest.with_name("page.html")
    bare, drawing = bare_seconds(files), TABLES + ", matplotlib.figure"
    runtime, tested = drawing + ", onnxruntime", len(Dataset.open("d").labelled("test"))
    for arguments, function, work, imports in [
        (
            ["inspect", manifest, "--maps", page],
            lambda: api.inspect(manifest, maps=page),
            on_all_cores(decode, files),
            drawing,
        ),
        (
            ["predict", "m", manifest, "--report", page],
            lambda: api.predict("m", manifest, report=page),
            bare,
            runtime,
        ),
        (
            ["evaluate", "m", "d", "--report", page],
            lambda: api.evaluate("m", "d", report=page),
            bare * tested / len(files),
            runtime,
        ),
        (
            ["fetch", run.id, "--out", page.with_name("a")],
            lambda: api.fetch(run.id, out=page.with_name("b")),
            0,
            RECORDS,
        ),
    ]:
        both(arguments, function, work, imports, **facts)
    job("retrain", "retrain", "m", **facts)
    page_loads(["console"], starting(TABLES + ", fastapi, uvicorn"), **facts)


def jobs(folder):
    """The limit is Ray's start with torch in two workers, and the units' own time on two cores."""
    show(what="stock Ray Train, one worker, an empty function", seconds=starting(STOCK_TRAIN))
    on_every_input(_jobs)


def job(what, *arguments, **facts):
    cost, result = measured(*arguments)
    units = [unit.seconds for unit in Run.open(result["run"]).finished_units()]
    line(what, ray_start() + max(sum(units) / 2, *units), **cost, **facts)


def _jobs(manifest, size, **facts):
    api.import_dataset(manifest, name="d")
    for name, settings in JOBS.items():
        job(f"run {name}", "run", name, "dataset=d", *settings, **facts)
    trial = ["simulate", "dataset=d", *JOBS["simulate"]]
    line("run --dry-run", ray_start(), **measured("run", *trial, "--dry-run")[0], **facts)
    show(what="api: run", **facts, seconds=timed(api.run, *trial)[0])


def synthesis(folder):
    on_every_input(_synthesis)


def _synthesis(manifest, size, **facts):
    api.import_dataset(manifest, name="d")
    for name, (kind, *settings) in SYNTHESIS.items():
        job(name, "run", kind, "dataset=d", *settings, **facts)


def labels(folder):
    on_every_input(_labels)


def _labels(manifest, size, **facts):
    table, few = pd.read_csv(manifest), manifest.with_name("few.csv")
    table.assign(label=table.label[:200]).to_csv(few, index=False)
    api.import_dataset(few, name="few")
    batches = [manifest.with_name(name) for name in "ab"]
    cost, _ = measured("label", "few", *BRIEF[:3], "--out", batches[0])
    line("label --out", starting("import torch._dynamo, pandas"), **cost, **facts)
    show(what="api: label --out", **facts, seconds=timed(api.send_batch, "few", batches[1])[0])
    for file in (files := [batch / "batch.csv" for batch in batches]):
        pd.read_csv(file).assign(label="class 0").to_csv(file, index=False)
    both(
        ["label", "few", "--back", files[0]],
        lambda: api.take_batch("few", files[1]),
        0,
        TABLES,
        **facts,
    )
    job("label --finish", "label", "few", "--finish", **facts)
    page_loads(["label", "few"], ray_start(), **facts)


def endpoint(folder):
    """`http` is what an empty uvicorn takes for the same request. The limit leaves it out."""
    files = files_of(write_defects(folder / "served", 900, 80, 3, 2))
    api.import_dataset(folder / "served/m.csv", name="d")
    api.promote(quick_model(80).id, "m")
    an_image, file = bare_seconds(files * 10) / len(files) / 10, files[0].read_bytes()

    def seconds(url, *request):
        return 1 / rate(url, *request, 3)["requests_per_second"]

    limit, began = starting(STOCK_SERVE % free_port()), time.perf_counter()
    with server("defectfarm", "serve", "--replicas", "2", "--log-mb", "10") as address:
        requests.post(f"{address}/v1/models/m/predict", file).raise_for_status()
        started = time.perf_counter() - began
        wait_for((folder / "logs/m").exists)
        began = time.perf_counter()
    line("serve, started and stopped", limit, started + time.perf_counter() - began)
    both(["log", "m", "--out", folder / "a"], lambda: api.export_log("m", folder / "b"), 0, TABLES)
    with (
        server("defectfarm", "serve", "--replicas", "2") as address,
        server("tests.benchmarks.empty_server") as empty,
    ):
        predictions = {"v1/models/m/predict": form, "v2/models/m/infer": inference}
        for count, (path, request) in product((1, 10, 100), predictions.items()):
            ours, http = (
                seconds(f"{a}/{path}", *request([file] * count)) for a in (address, empty)
            )
            gigabytes = memory_of_children() / 1e9
            line(path, an_image * count, ours, http=http, images=count, gigabytes=gigabytes)
        for path in ("v1/models", "v1/models/m", "v2/models/m", "v2/health/ready", "metrics"):
            ours, http = (
                np.median([timed(requests.get, f"{a}/{path}")[0] for _ in range(50)])
                for a in (address, empty)
            )
            line(f"GET {path}", http, ours)


def scale(folder):
    """300,000 defects from 10,000 wafers."""
    files = files_of(manifest := write_defects(folder / "many", 300_000))
    limit = min(on_all_cores(decode, files) for _ in range(2)) + starting(TABLES)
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


def main(parts: Annotated[list[str] | None, typer.Argument()] = None, only: str = ""):
    """`--only grey` or `--only colour` takes one kind of image."""
    for kind in [kind for kind in INPUTS if not kind.startswith(only)]:
        del INPUTS[kind]
    for part in (commands, reports, jobs, synthesis, labels, endpoint, scale):
        if not parts or part.__name__ in parts:
            with cold_workspace() as folder:
                part(folder)


if __name__ == "__main__":
    typer.run(main)
