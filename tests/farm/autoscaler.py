"""Ray's real autoscaler on loopback, in the shape of `cluster/kuberay/raycluster.yaml`.

The head has no CPU, and there is no worker until one is asked for. Nodes are local processes, and
their GPUs are pretend.

    with autoscaled(tmp_path, {"CPU": 1, "max_workers": 2}) as cluster:
        command("run", ..., env=os.environ | cluster.environment)
        wait_for(lambda: not cluster.workers())
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_HEAD_ID = "f" * 51 + "00000"  # the one that Ray's provider of local nodes expects
_HEAD_TYPE = "ray.head.default"
_OBJECT_STORE_BYTES = 100 * 2**20
_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


class AutoscaledCluster:
    def __init__(self, process, folder):
        self.process, self.head_cache = process, folder / "head-cache"
        self.environment = {
            "RAY_ADDRESS": self._answer(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "DEFECTFARM_CACHE": str(self.head_cache),
        }
        """For a command that runs on the head."""

    def workers(self, alive=True):
        """The resources of each worker node. Without `alive`, also of those that have gone."""
        print(file=self.process.stdin, flush=True)
        nodes = json.loads(self._answer())
        return [resources for resources, is_alive in nodes if is_alive or not alive]

    def _answer(self):
        return next(line for line in self.process.stdout if line.startswith("="))[1:].strip()


@contextmanager
def autoscaled(folder, *groups, idle_seconds=5, **head):
    """Each group has a node's resources and `max_workers`. `head` are options of the head node.

    Workers get this process's environment, and the head a cache of its own.
    """
    from tests.helpers import ROOT, free_port

    port = free_port()
    config = folder / "autoscaler.json"
    config.write_text(json.dumps(_config(groups, idle_seconds, port)))
    identity = {
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD_ID,
        "DEFECTFARM_CACHE": str(folder / "head-cache"),
    }
    settings = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": _HEAD_ID,
        "RAY_NODE_TYPE_NAME": _HEAD_TYPE,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "AUTOSCALER_METRIC_PORT": str(free_port()),
    }
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as logs:
        options = {"autoscaling_config": str(config), "gcs_server_port": port, "env_vars": identity}
        process = psutil.Popen(
            [sys.executable, __file__, json.dumps(options | head)],
            env={"DEFECTFARM_PRETEND_GPUS": "1"} | os.environ | settings | {"RAY_TMPDIR": logs},
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            yield AutoscaledCluster(process, Path(folder))
        finally:
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.Error):
                    member.kill()
            process.wait(30)


def _config(groups, idle_seconds, port):
    types = {_HEAD_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}}
    for number, group in enumerate(groups):
        resources = {name: amount for name, amount in group.items() if name != "max_workers"}
        types[f"group{number}"] = {
            "resources": resources | {"object_store_memory": _OBJECT_STORE_BYTES},
            "node_config": {},
            "min_workers": 0,
            "max_workers": group["max_workers"],
        }
    commands = ["initialization", "setup", "head_setup", "worker_setup"]
    return {
        "cluster_name": "tests",
        "provider": {
            "type": "external",
            "module": _PROVIDER,
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": _HEAD_ID,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "available_node_types": types,
        "head_node_type": _HEAD_TYPE,
        "max_workers": sum(group["max_workers"] for group in groups),
        "idle_timeout_minutes": idle_seconds / 60,
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "upscaling_speed": 1.0,
        **{f"{name}_commands": [] for name in [*commands, "head_start_ray", "worker_start_ray"]},
    }


def _hold(options):
    """Ray's own `AutoscalingCluster` would call out, and stop every Ray on the machine."""
    import ray
    from ray.cluster_utils import Cluster

    from defectfarm.farm.startup import loopback_only

    head = {"num_cpus": 0, "include_dashboard": False, "include_log_monitor": False}
    with loopback_only():
        cluster = Cluster(True, head_node_args=head | options)
        ray.init(cluster.address, log_to_driver=False, logging_level="ERROR")
        print("=", cluster.address, flush=True)
        for _ in sys.stdin:
            nodes = [(n["Resources"], n["Alive"]) for n in ray.nodes() if n["NodeID"] != _HEAD_ID]
            print("=", json.dumps(nodes), flush=True)
        cluster.shutdown()


if __name__ == "__main__":
    _hold(json.loads(sys.argv[1]))
