"""What Ray Serve runs: a gateway on the head, and replicas that follow the load."""

from typing import Any

from ray import serve
from ray.serve.schema import LoggingConfig

from defectfarm.serving import gateway, replica
from defectfarm.serving.placement import Placement
from defectfarm.serving.settings import Serving
from defectfarm.web.access import digest
from defectfarm.workspace.storage import home

QUIET = LoggingConfig(log_level="ERROR", enable_access_log=False)
REPLICAS = "Endpoint"
_ENVIRONMENT = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
    # Threads call the gateway, through Ray's own channel: its gRPC port is on loopback.
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "1",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "0",
    # Otherwise each copy of a large body maps fresh memory, and faults it in page by page.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


def build(settings: Serving, key: str | None, placement: Placement) -> serve.Application:
    key_digest = digest(key) if key else None
    environment = {"runtime_env": {"env_vars": _ENVIRONMENT | {"DEFECTFARM_HOME": str(home())}}}
    common: dict[str, Any] = {
        "health_check_period_s": 2,
        "graceful_shutdown_wait_loop_s": 0.1,  # their servers finish the requests, not Serve
        "logging_config": QUIET,
    }
    front = serve.deployment(
        gateway.Gateway,
        name=gateway.NAME,
        max_ongoing_requests=1000,
        max_surge_percent=100,
        graceful_shutdown_timeout_s=settings.request_timeout_s,
        ray_actor_options=placement.gateway_options() | environment,
        **common,
    )
    replicas = serve.deployment(
        replica.Replica,
        name=REPLICAS,
        autoscaling_config={
            "min_replicas": placement.fewest,
            "max_replicas": placement.most,
            "target_ongoing_requests": 6,
            "upscale_delay_s": 5,
            "downscale_delay_s": settings.idle_seconds,
            "policy": {"policy_function": replica.replicas_for_the_load},
        },
        ray_actor_options=placement.replica_options() | environment,
        **common,
    )
    return replicas.bind(settings, key_digest, front.bind(settings, key_digest))
