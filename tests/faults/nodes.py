"""Holds a cluster in a process of its own. Each line on standard input changes it."""

import json
import os
import sys

from ray.cluster_utils import Cluster

from defectfarm.farm.startup import loopback_only

if __name__ == "__main__":
    with loopback_only():
        head = {"num_cpus": 0, "include_dashboard": False, "no_monitor": True}
        # The head notices a lost node within seconds, and a driver a lost head.
        checks = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}
        checks |= {"health_check_initial_delay_ms": 0, "gcs_rpc_server_reconnect_timeout_s": 10}
        cluster = Cluster(
            True, head_node_args=head | {"_system_config": checks} | json.loads(sys.argv[1])
        )
        nodes = []
        print("=", cluster.address, flush=True)
        for line in sys.stdin:
            action, options = json.loads(line)
            if action == "add":
                os.chdir(options.pop("cwd", "."))
                nodes.append(cluster.add_node(include_log_monitor=False, **options))
            else:
                cluster.remove_node(nodes.pop(), allow_graceful=False)
            print("=", flush=True)
        cluster.shutdown()
