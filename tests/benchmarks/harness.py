"""What the benchmarks share: the real data sets, a cold workspace, and timed commands."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[2]
YARDSTICKS = Path(__file__).parent / "yardsticks"
PAPER_CROPS = {"deeppcb": 90, "wafer-optical": 180}


@contextmanager
def cold_workspace():
    """Nothing imported and nothing cached."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, DEFECTFARM_HOME=folder, DEFECTFARM_CACHE=f"{folder}/cache"),
    ):
        yield Path(folder)


def defectfarm(*arguments, cores=None, as_json=True):
    """Runs a command as a user would, on `cores` if given, and returns its JSON."""
    pinned = ["taskset", "-c", cores] if cores else []
    command = [*pinned, sys.executable, "-m", "defectfarm", *map(str, arguments)]
    printed = subprocess.check_output(command + ["--json"] * as_json, cwd=ROOT)
    return json.loads(printed) if as_json else None


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def measured(*arguments, **options):
    """A command's seconds and the peak of its processes' private memory, then its JSON."""
    import psutil

    def private():
        total = 0
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                memory = child.memory_info()
                total += memory.rss - memory.shared
        return total

    before, peak = private(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(timed, defectfarm, *arguments, **options)
        while not wait([running], 0.1).done:
            peak = max(peak, private() - before)
    seconds, result = running.result()
    return {"seconds": seconds, "gigabytes": peak / 1e9}, result


def show(**figures):
    """One JSON line."""
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps(rounded), flush=True)


def memory_of_children():
    """Bytes over all descendants. A shared page counts once."""
    import psutil

    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total


def yardstick(module, device, *arguments):
    """In this process, like ours, so that neither pays for starting Python or the GPU."""
    with (
        patch.object(sys, "argv", ["yardstick", *map(str, arguments)]),
        patch("torch.cuda.is_available", return_value=device.type == "cuda"),
        redirect_stdout(io.StringIO()) as printed,
    ):
        module.main()
    return json.loads(printed.getvalue().splitlines()[-1])
