import json
import os
import subprocess
import sys
import time

import pytest

from tests.benchmarks import gpu_check
from tests.benchmarks.harness import ROOT


@pytest.mark.parametrize(
    ("program", "seconds", "cause"),
    [
        ("1 / 0", 60, "ZeroDivisionError"),
        ("import ctypes; ctypes.string_at(0)", 60, "Segmentation fault"),
        ("import time; time.sleep(60)", 0.1, "the time was up"),
    ],
)
def test_a_part_that_crashes_or_hangs_is_reported(program, seconds, cause, capsys):
    command = [sys.executable, "-X", "faulthandler", "-c", program]
    assert not gpu_check.passes("broken", command, time.monotonic() + seconds)
    line = json.loads(capsys.readouterr().out)
    assert (line["part"], line["passed"]) == ("broken", False)
    assert cause in line["error"]


@pytest.mark.slow
def test_checks_and_times_without_ray(tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError('There is no Ray here.')")
    parts = ["compact", "resnet18-tuned", "distillation", "inference:compact", *gpu_check.TIMINGS]
    output = subprocess.check_output(
        [sys.executable, "-m", gpu_check.__name__, "--device", "cpu", "--quick", *parts],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    lines = [json.loads(line) for line in output.splitlines()]
    gaps = {line["check"]: line["gap_to_cpu"] for line in lines if "gap_to_cpu" in line}
    assert gaps["compact in float32"] == gaps["distillation in float32"] == 0
    assert gaps["fine-tuning resnet18-tuned in float32"] == 0
    assert {"simulations", "cyclegan", "fine-tuning"} <= {line.get("loop") for line in lines}
    assert lines[-1]["failed"] == []
