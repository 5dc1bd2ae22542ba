"""What can be learnt of a cluster's autoscaler. Ray tells nobody its node types or its limits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.placement_group import PlacementGroup

Bundles = list[dict[str, float]]
"""The resources of some workers."""

_SECONDS_FOR_AN_ANSWER = 20  # it looks at the requests every five seconds


def has_autoscaler() -> bool:
    """KubeRay and `ray up` name each node's group, which `ray start` alone does not."""
    return any("ray.io/node-group" in node["Labels"] for node in ray.nodes() if node["Alive"])


@contextmanager
def requested(bundles: Bundles) -> Iterator[PlacementGroup]:
    """The request ends with the block, or with the driver if that is killed."""
    request = placement_group(bundles)
    try:
        yield request
    finally:
        remove_placement_group(request)


def can_add(bundles: Bundles) -> bool:
    """Finds out by asking for them, so it may start nodes.

    Ray's older autoscaler, which `ray-up.yaml` uses, answers nothing. That counts as no.
    """
    if not _state().autoscaler_state_version:
        return False
    deadline = time.monotonic() + _SECONDS_FOR_AN_ANSWER
    with requested(bundles) as request:
        while not request.wait(0.5) and time.monotonic() < deadline:
            if refuses(request):
                return False
    return True


def refuses(request: PlacementGroup) -> bool:
    """Whether the autoscaler has no room for it, and no node is on its way to change that."""
    state = _state()
    if state.pending_instances or state.pending_instance_requests:
        return False
    return any(request.id.hex() in one.details for one in state.infeasible_gang_resource_requests)


def _state() -> Any:
    """What the autoscaler last reported. Only a private part of Ray gives it."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.core.generated import autoscaler_pb2

    status = GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status(timeout_s=30)
    reply = autoscaler_pb2.GetClusterStatusReply  # type: ignore[attr-defined]
    return reply.FromString(status).autoscaling_state
