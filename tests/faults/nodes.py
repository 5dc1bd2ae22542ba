"""Holds a cluster in a process of its own. Each line on standard input changes it."""

import json
import os
import sys

from ray.cluster_utils import Cluster

from defectfarm.farm.startup import loopback_only


def allow_autoscaling(cluster, resources, count):
    """Publishes what an autoscaler would. The test then adds the node itself."""
    from ray import _raylet
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    config = ClusterConfig(node_group_configs=[{"resources": resources, "max_count": count}])
    cluster.head_node.get_gcs_client().internal_kv_put(
        _raylet.GCS_AUTOSCALER_CLUSTER_CONFIG_KEY.encode(),
        config.SerializeToString(),
        True,
        _raylet.GCS_AUTOSCALER_STATE_NAMESPACE.encode(),
    )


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
            elif action == "remove":
                cluster.remove_node(nodes.pop(), allow_graceful=False)
            else:
                allow_autoscaling(cluster, **options)
            print("=", flush=True)
        cluster.shutdown()
