"""A real Ray of several nodes on loopback, and commands that run against it."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from defectfarm.settings import to_yaml
from defectfarm.workspace.runs import Run
from tests.helpers import ROOT, wait_for

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Testbed:
    __test__ = False

    def __init__(self, folder):
        self.folder, self._started, self.environment = folder, [], {}

    def start(self, *nodes, **head):
        line = [sys.executable, ROOT / "tests/faults/nodes.py", json.dumps(head)]
        self.environment = {"DEFECTFARM_PRETEND_GPUS": "1"}
        self._cluster = self._spawn(line, **PIPES)
        self.environment |= LOOPBACK | {"RAY_ADDRESS": self._answer()}
        for node in nodes:
            self.change("add", **node)

    def change(self, action, **options):
        print(json.dumps([action, options]), file=self._cluster.stdin, flush=True)
        self._answer()

    def _answer(self):
        return next(line for line in self._cluster.stdout if line.startswith("="))[1:].strip()

    def _spawn(self, line, **options):
        options.setdefault("cwd", ROOT)
        self._started.append(psutil.Popen(line, env=os.environ | self.environment, **options))
        return self._started[-1]

    def job_file(self, job):
        (self.folder / "job.yaml").write_bytes(to_yaml(job))
        return self.folder / "job.yaml"

    def launch(self, *arguments, **options):
        """`defectfarm run`, in the background."""
        line = [sys.executable, "-m", "defectfarm", "run", *map(str, arguments), "--json"]
        return self._spawn(line, stderr=subprocess.PIPE, **PIPES, **options)

    def begin(self, job):
        """Returns the driver and its run."""
        driver = self.launch(self.job_file(job))
        line = next(line for line in driver.stderr if line.startswith(("Run ", "Error")))
        assert line.startswith("Run "), line
        return driver, Run.open(line.split()[1])

    def workers(self, title):
        found = []
        for process in self._cluster.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * ("".join(process.cmdline()).startswith(f"ray::{title}"))
        return found

    def kill_cluster(self):
        _kill_tree(self._cluster)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            _kill_tree(process)


def _kill_tree(process):
    with suppress(psutil.Error):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                member.kill()
        process.wait(30)


def finished(driver):
    output, log = driver.communicate(timeout=400)
    assert driver.returncode == 0, log
    return json.loads(output)


def wait_for_a_checkpoint(run):
    wait_for(lambda: any(Path(str(run.folder)).rglob("checkpoint.pt")))
