"""What Ray Serve runs: the app, its resources and how its replicas follow the load."""

from typing import Any

import ray
from ray import serve
from ray.serve.config import BackpressureConfig
from ray.serve.schema import LoggingConfig

from defectfarm.registry.predictor import can_use_a_gpu
from defectfarm.serving import direct
from defectfarm.serving.admission import Admission
from defectfarm.serving.settings import RETRY_SECONDS, Serving
from defectfarm.web.access import digest
from defectfarm.workspace.storage import home

QUIET = LoggingConfig(log_level="ERROR", enable_access_log=False)
_MOST_REPLICAS = 16
# Far above a replica's own limit, since the proxy would refuse health checks too.
_PROXY_LIMIT = 1000
# Handlers hold the loop for milliseconds at most, so Serve needs no second thread or loop.
FAST_PATH = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    # Otherwise each copy of a large body maps fresh memory, and faults it in page by page.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


def replicas(settings: Serving, key: str | None, lender: str | None = None) -> serve.Application:
    """With `lender`, the replicas borrow a socket there. Without, they stand behind the proxy."""
    key_digest, log_bytes = digest(key) if key else None, int(settings.log_mb * 1e6)

    def app() -> Admission:
        from defectfarm.serving.app import build_app  # only replicas need its imports

        return Admission(build_app(key_digest, log_bytes))

    cluster = ray.cluster_resources()
    most = int(min(max(cluster.get("CPU", 1), 1), _MOST_REPLICAS))
    scaling: dict[str, Any] = {
        "min_replicas": settings.replicas or 1,
        "max_replicas": settings.replicas or most,
        "target_ongoing_requests": 6,
        "upscale_delay_s": 5,
    }
    if lender:
        scaling["policy"] = {"policy_function": direct.replicas_for_the_load}
    deployment = serve.deployment(
        direct.Replica if lender else serve.ingress(app)(),
        name="Endpoint",
        autoscaling_config=scaling,
        health_check_period_s=2,
        max_ongoing_requests=_PROXY_LIMIT,
        max_queued_requests=_PROXY_LIMIT,
        backpressure_config=BackpressureConfig(status_code=503, retry_after_s=RETRY_SECONDS),
        logging_config=QUIET,
        ray_actor_options={
            "num_cpus": 0,  # so that serving and a night's sweep never keep each other out
            "num_gpus": 0.25 if cluster.get("GPU") and can_use_a_gpu() else 0,
            "runtime_env": {"env_vars": FAST_PATH | {"DEFECTFARM_HOME": str(home())}},
        },
    )
    return deployment.bind(app, lender) if lender else deployment.bind()
