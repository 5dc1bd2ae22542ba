"""What a sweep costs beyond its trials, its memory, and how actors scale. On synthetic wafers.

python -m tests.benchmarks.sweep_speed [overhead] [stock] [memory] [actors] [driver]
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from defectfarm import api
from defectfarm.data.demo import generate, open_or_generate
from defectfarm.settings import to_yaml
from defectfarm.workspace.runs import Run
from tests.benchmarks.harness import (
    ROOT,
    cold_workspace,
    defectfarm,
    memory_of_children,
    show,
    timed,
)

SHORT = {"dataset": "demo-wafers", "model": "mlp", "size": 16, "epochs": 3}
SHORTEST = {"dataset": "few-wafers", "model": "mlp", "size": 4, "epochs": 1}
TEN_SECONDS = {"dataset": "demo-wafers", "model": "compact", "size": 64, "epochs": 14}
RATES = [1e-4, 1e-2]
CORES = 2


def sweep(folder, job, trials):
    """The whole command, with Ray's start and the report."""
    search = {"search": {"learning_rate": {"log": RATES}}, "trials": trials, "refit": False}
    (folder / "job.yaml").write_bytes(
        to_yaml({"kind": "sweep", "of": "train", "model": "compact", **job, **search})
    )
    seconds, run = timed(defectfarm, "run", folder / "job.yaml")
    table = pd.read_parquet(run["path"] + "/trials.parquet")
    assert (table.state == "complete").sum() == trials
    return seconds, table, Run.open(run["run"])


def overhead(folder):
    seconds, trials, _ = sweep(folder, TEN_SECONDS, 60)
    show(
        trial_seconds=trials.seconds.mean(),
        seconds=seconds,
        outside_trials=1 - trials.seconds.sum() / (CORES * seconds),
        seconds_outside=seconds - trials.seconds.sum() / CORES,
    )


def stock(folder, trials=24):
    line = [sys.executable, "-m", "tests.benchmarks.stock_tune", str(trials)]
    stock_seconds, _ = timed(subprocess.run, line, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    reusing_seconds, _ = timed(
        subprocess.run, [*line, "reuse"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL
    )
    seconds, table, _ = sweep(folder, SHORT, trials)
    show(
        trial_seconds=table.seconds.median(),
        stock_seconds=stock_seconds,
        stock_with_reuse_seconds=reusing_seconds,
        seconds=seconds,
        ratio=stock_seconds / seconds,
    )


def memory(folder, trials=500):
    samples = []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sweep, folder, SHORT, trials)
        earlier = set(folder.glob("runs/*"))
        while not running.done():
            new = set(folder.glob("runs/*")) - earlier
            samples.append(
                (sum(len(list(run.glob("units/*"))) for run in new), memory_of_children())
            )
            time.sleep(1)
    done, size = np.array([sample for sample in samples if sample[0] < trials]).T
    run_folder = folder.joinpath(*running.result()[2].folder.parts)
    show(
        seconds=running.result()[0],
        gb_by_trials={mark: np.interp(mark, done, size) / 1e9 for mark in (50, 150, 250, 350, 490)},
        disk_mb=sum(path.stat().st_size for path in run_folder.rglob("*") if path.is_file()) / 1e6,
    )


def driver(folder, counts=(500, 5000)):
    """The driver's own CPU time and memory, which other work on the machine hardly changes."""
    api.import_dataset(generate("demo-wafers", folder / "few", count=2), name="few-wafers")
    for trials in counts:
        samples, earlier = [], set(folder.glob("runs/*"))
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(sweep, folder, SHORTEST, trials)
            while not running.done():
                time.sleep(0.25)
                runs = set(folder.glob("runs/*")) - earlier
                with suppress(psutil.Error, OSError, LookupError, ValueError):  # it has just ended
                    for run in runs:
                        [process] = (p for p in psutil.Process().children() if "run" in p.cmdline())
                        done = len(os.listdir(run / "units"))  # noqa: PTH208
                        samples.append((done, sum(process.cpu_times()[:2]), _peak_bytes(process)))
        done, cpu, size = np.array(samples).T
        marks = np.linspace(0.1, 0.98, 5) * trials
        show(
            trials=trials,
            trial_seconds=running.result()[1].seconds.median(),
            driver_cpu_seconds=cpu[-1],
            driver_peak_mb=size[-1] / 1e6,
            cpu_seconds_by_trials={int(mark): np.interp(mark, done, cpu) for mark in marks},
            mb_by_trials={int(mark): np.interp(mark, done, size) / 1e6 for mark in marks},
        )


def _peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def actors(folder):
    job = ["run", "jobs/simulate.yaml", "seeds=2", "model=compact", "use_pool=false"]
    job += ["strategy=least_margin", "start=50", "query=25", "growth=0.2"]
    one, two = (timed(defectfarm, *job, f"workers={workers}")[0] for workers in (1, 2))
    show(one_actor_seconds=one, two_actors_seconds=two, ratio=one / two)


if __name__ == "__main__":
    with cold_workspace() as folder:
        open_or_generate("demo-wafers")
        for name in sys.argv[1:] or ("overhead", "stock", "memory", "actors"):
            globals()[name](folder)
