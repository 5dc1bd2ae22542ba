import json
import subprocess
import sys

import pytest

from tests.benchmarks.harness import ROOT

WITHOUT_RAY = """
import runpy, sys
sys.modules["ray"] = None
sys.argv[1:] = ["--device", "cpu", "--quick"]
runpy.run_module("tests.benchmarks.gpu_check", run_name="__main__")
"""


@pytest.mark.slow
def test_checks_and_times_every_loop_without_ray():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_RAY], cwd=ROOT, text=True)
    lines = [json.loads(line) for line in output.splitlines()]
    checks = {line["check"]: line["gap_to_cpu"] for line in lines if "check" in line}
    assert checks["compact in float32"] == checks["svm in float32"] == 0
    assert [line["loop"] for line in lines if "loop" in line] == [
        "the paper's active learning",
        "cyclegan",
    ]
    assert checks["cyclegan in float32, cuda_graphs=False"] == checks["the recogniser default"] == 0
