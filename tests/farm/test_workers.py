"""What is retried on real Ray, what is left to read, and what the caller keeps."""

import subprocess
import sys
from pathlib import Path

import pytest

from defectfarm import api
from defectfarm.workspace.runs import Run
from tests.helpers import QUICK_SWEEP, QUICK_TRAINING

MODELS = "tests.farm.failing_models"


def logs(run):
    return [file.read_text() for file in Path(str(Run.open(run).folder), "logs").iterdir()]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_error_in_the_model_is_raised_at_once_and_logged(ray_cluster, wafers, workers):
    with pytest.raises(ZeroDivisionError, match="a mistake in the model"):
        api.run(QUICK_TRAINING | {"model": f"{MODELS}:Mistaken", "workers": workers})
    [log] = [log for log in logs(api.runs()["runs"][-1]["run"]) if "about to divide" in log]
    assert "failing_models.py" in log


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_crashed_worker_is_replaced_and_its_last_words_are_kept(ray_cluster, wafers, workers):
    result = api.run(QUICK_TRAINING | {"model": f"{MODELS}:CrashesOnce", "workers": workers})
    assert Run.open(result["run"]).state().status == "finished"
    [log] = [log for log in logs(result["run"]) if "last words from native code" in log]
    assert "Segmentation fault" in log


def test_a_failed_trial_leaves_its_traceback(ray_cluster, wafers):
    with pytest.raises(Exception, match="a mistake in the model"):
        api.run(QUICK_SWEEP | {"model": f"{MODELS}:Mistaken", "trials": 1})
    [log] = logs(api.runs()["runs"][-1]["run"])
    assert "failing_models.py" in log


def test_a_session_leaves_the_signal_handlers_as_it_found_them():
    program = """
import signal
from defectfarm.farm.startup import ray_session

def handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}

signal.signal(signal.SIGTERM, own := lambda *_: None)
before = handlers()
with ray_session():
    assert signal.getsignal(signal.SIGTERM) is own
assert handlers() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
