"""Checks each kind of work on a GPU against the CPU, and times it beside its yardstick.

It needs no Ray, no network and no data; backbones get random weights. Each part has a process of
its own, since an error in CUDA spoils the rest of its process. It exits with 1 if a part fails.
    python -m tests.benchmarks.gpu_check [PART...]
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import pandas as pd
import torch
import typer

from defectfarm import api
from defectfarm.data.demo import generate
from defectfarm.data.store.datasets import Dataset
from defectfarm.models.registry import DETECTOR_PREFIX, DETECTORS, MODELS
from defectfarm.training.devices import worker_device
from defectfarm.workspace.gpus import GpuError
from defectfarm.workspace.machine import cores
from tests.benchmarks import gpu_agreement as agreement
from tests.benchmarks import gpu_speed
from tests.benchmarks.harness import ROOT, cold_workspace, show
from tests.untrained_weights import write_untrained_weights

TUNED = [name for name in MODELS if name.endswith("-tuned")]
SERVED = ("compact", "dinov2", DETECTOR_PREFIX + "default")
CHECKS = {
    **{name: partial(agreement.fine_tuning, name) for name in TUNED},
    **{f"inference:{name}": partial(agreement.inference, name) for name in SERVED},
    **{f"detector:{name}": partial(agreement.detector, name) for name in DETECTORS},
    **{name: partial(agreement.classifier, name) for name in MODELS if name not in TUNED},
    **{f"stack:{name}": partial(agreement.stack, name) for name in ("compact", "squeezenet")},
    "cyclegan": agreement.cyclegan,
    "distillation": agreement.distillation,
    "jobs": agreement.rare_defect_jobs,
    "memory": agreement.full_memory,
}
TIMINGS = {
    "time:simulations": gpu_speed.simulations,
    "time:cyclegan": gpu_speed.cyclegan,
    "time:backbones": gpu_speed.backbones,
}
SECONDS = 450
_THREADS = 2
_MOST_AT_ONCE = 8
_GPU_BYTES_A_CHECK = 4e9


def run_part(part, manifest, device, quick):
    """In the part's own process. Returns whether it passed."""
    device, dataset, passed = worker_device(device == "cuda"), Dataset.open("wafers"), True
    torch.set_num_threads(_THREADS)
    if part in TIMINGS:
        TIMINGS[part](manifest, dataset, device, quick)
        return True
    torch.backends.cudnn.allow_tf32 = False  # only for the checks: both sides are timed with it
    for check, gap, allowed in CHECKS[part](dataset, device):
        show(check=check, gap_to_cpu=float(gap), allowed=allowed, passed=bool(gap <= allowed))
        passed &= bool(gap <= allowed)
    return passed


def passes(part, command, deadline):
    """However its process ends, the failure is shown and the other parts go on."""
    began = time.monotonic()
    try:
        ended = subprocess.run(
            command, cwd=ROOT, stderr=subprocess.PIPE, text=True, timeout=max(deadline - began, 0)
        )
    except subprocess.TimeoutExpired:
        show(part=part, passed=False, error="It was stopped, as the time was up.")
        return False
    # A crash names its cause first, and a traceback last.
    crash = ended.stderr.partition("Fatal Python error: ")[2]
    failure = {"exit_code": ended.returncode, "error": crash[:1500] or ended.stderr[-1500:]}
    seconds = time.monotonic() - began
    show(
        part=part,
        passed=not ended.returncode,
        seconds=seconds,
        **failure if ended.returncode else {},
    )
    return not ended.returncode


def checks_at_once(device):
    most = min(max(cores() // _THREADS, 1), _MOST_AT_ONCE)
    if device == "cpu":
        return most
    try:
        card = torch.cuda.get_device_properties(worker_device(True))
    except GpuError as error:
        sys.exit(f"{error.__cause__} `--device cpu` tries the command itself.")
    show(gpu=card.name, gigabytes=card.total_memory / 1e9, torch=torch.__version__)
    return max(1, min(most, int(card.total_memory // _GPU_BYTES_A_CHECK)))


def import_wafers(folder, count):
    manifest = generate("demo-wafers", folder, count=count)
    api.import_dataset(manifest, name="wafers")
    splits = Dataset.open("wafers").table.split
    pd.read_csv(manifest).assign(split=splits).to_csv(manifest, index=False)
    return manifest


def main(
    parts: Annotated[list[str] | None, typer.Argument(help="Unset, all.")] = None,
    device: str = "cuda",
    quick: Annotated[bool, typer.Option(help="Less data and shorter timings.")] = False,
    seconds: Annotated[int, typer.Option(help="What has not ended by then fails.")] = SECONDS,
    manifest: Annotated[Path | None, typer.Option(hidden=True)] = None,
):
    if manifest:
        sys.exit(0 if run_part(*parts, manifest, device, quick) else 1)
    parts, began = parts or [*CHECKS, *TIMINGS], time.monotonic()
    if unknown := set(parts) - {*CHECKS, *TIMINGS}:
        sys.exit(f"Unknown: {', '.join(unknown)}. The parts are {', '.join([*CHECKS, *TIMINGS])}.")
    at_once = checks_at_once(device)
    with cold_workspace() as folder, ThreadPoolExecutor(at_once) as pool:
        os.environ["DEFECTFARM_WEIGHTS"] = str(write_untrained_weights(folder / "weights"))
        manifest = import_wafers(folder / "source", 10 if quick else 50)
        command = [sys.executable, "-X", "faulthandler", "-m", __spec__.name, "--device", device]
        command += ["--manifest", manifest, *["--quick"] * quick]

        def run(share, part):
            return part, passes(part, [*command, part], began + share * seconds)

        # A check that hangs leaves the timings half of the time. They have the GPU to themselves.
        passed = dict(pool.map(partial(run, 0.5), [part for part in parts if part in CHECKS]))
        passed |= dict(run(1, part) for part in parts if part in TIMINGS)
    failed = [part for part in parts if not passed[part]]
    show(failed=failed, seconds=time.monotonic() - began)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    typer.run(main)
