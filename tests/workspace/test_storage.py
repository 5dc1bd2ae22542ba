import json
import re
import subprocess
import sys

import numpy as np
import pytest

from defectfarm.errors import UserError
from defectfarm.workspace.cache import cached_array
from defectfarm.workspace.records import Record, now
from defectfarm.workspace.runs import HEARTBEAT, Run, RunState
from defectfarm.workspace.storage import checked_name, home
from tests.helpers import needs_namespaces


@pytest.mark.parametrize("name", ["..", "../x", "a/b", "a\\b", ".hidden", "", "a\n", "x" * 101])
def test_a_name_cannot_lead_elsewhere(name):
    with pytest.raises(UserError, match="cannot name a model"):
        checked_name(name, "model")


def test_a_submitted_job_refuses_a_relative_workspace(monkeypatch):
    monkeypatch.setenv("DEFECTFARM_HOME", "here")
    assert str(home()).endswith("/here")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    with pytest.raises(UserError, match="would vanish"):
        home()


def test_a_record_from_a_newer_release_is_refused(workspace):
    (home() / "a.json").write_bytes(json.dumps({"format": 2}).encode())
    with pytest.raises(UserError, match="newer defectfarm"):
        Record.load(home() / "a.json")


def test_a_failed_write_names_the_place(workspace):
    (home() / "file").write_bytes(b"kept")
    with pytest.raises(UserError, match=r"Cannot write .*file/inside"):
        (home() / "file" / "inside").write_bytes(b"")
    assert (home() / "file").read_bytes() == b"kept"


def test_a_run_without_a_heartbeat_is_interrupted(workspace):
    run = Run(home() / "runs" / "a")
    run.set_state(RunState(status="running"))
    assert run.state().status == "running"
    run.set_state(RunState(status="running", created=now() - 20 * HEARTBEAT))
    assert run.state().status == "interrupted"


def test_the_cache_fills_once_and_cannot_be_written_through():
    first = cached_array("once", (3,), np.uint8, lambda array: array.fill(7))
    with pytest.raises(ValueError, match="read-only"):
        first[0] = 1
    second = cached_array("once", (3,), np.uint8, lambda array: pytest.fail("filled again"))
    assert second.tolist() == [7, 7, 7]


def test_the_cache_is_bounded_and_keeps_no_half_filled_array(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFECTFARM_CACHE", str(tmp_path))
    monkeypatch.setattr("defectfarm.workspace.cache._SECONDS_IN_USE", -1)
    monkeypatch.setenv("DEFECTFARM_CACHE_GB", "2.5e-6")
    with pytest.raises(ZeroDivisionError):
        cached_array("0", (1000,), np.uint8, lambda array: 1 / 0)
    for key in range(6):
        assert cached_array(str(key), (1000,), np.uint8, lambda array: array.fill(1)).all()
    assert len(list(tmp_path.glob("*.npy"))) == 3


ON_A_FULL_DISK = """
mount -t tmpfs -o size=64k,nr_inodes=$1 none "$DEFECTFARM_CACHE" || exit
cat /dev/zero >"$DEFECTFARM_CACHE/full" 2>/dev/null
"$2" -m defectfarm run train dataset=wafers model=mlp size=16
"""


@needs_namespaces
@pytest.mark.parametrize("files", [2, 100])
def test_a_full_cache_disk_gets_one_message(wafers, tmp_path, monkeypatch, files):
    monkeypatch.setenv("DEFECTFARM_CACHE", str(tmp_path))
    line = ["unshare", "-rm", "bash", "-c", ON_A_FULL_DISK, "-", str(files), sys.executable]
    message = subprocess.run(line, capture_output=True, text=True).stderr
    assert re.search("^Error: Cannot use the cache in .*No space left", message, re.MULTILINE)
    assert "Traceback" not in message
