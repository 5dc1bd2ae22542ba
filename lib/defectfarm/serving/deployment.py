"""Puts the app on Ray Serve, and takes it off again."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve.config import BackpressureConfig
from ray.serve.context import _get_global_client
from ray.serve.schema import LoggingConfig

from defectfarm.errors import UserError
from defectfarm.farm.startup import ray_session
from defectfarm.registry.predictor import can_use_a_gpu
from defectfarm.serving.access import digest, key_from_environment, listening
from defectfarm.serving.settings import Serving, is_loopback
from defectfarm.workspace.storage import home

_APP = "defectfarm"
_QUIET = LoggingConfig(log_level="ERROR", enable_access_log=False)
_MOST_REPLICAS = 16
_REQUEST_SECONDS = 120
# Handlers hold the loop for milliseconds at most, so Serve needs no second thread or loop.
_FAST_PATH = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    # Otherwise each copy of a large body maps fresh memory, and faults it in page by page.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


def application(arguments: dict[str, Any]) -> serve.Application:
    """For a Serve config or a RayService. Those listen on every interface, so a key is required."""
    _check_rays_token()
    return _bound(Serving.checked(arguments), key_from_environment(needed=True))


@contextmanager
def endpoint(settings: Serving) -> Iterator[str]:
    """Serves every promoted model until the block ends, and gives the address."""
    key_from_environment(needed=not is_loopback(settings.host))
    with ray_session():
        address = _deploy(settings)
        try:
            yield address
        finally:
            _remove()


def deploy(settings: Serving) -> str:
    """Leaves the endpoint running on the cluster. Deploying again updates it."""
    _check_on_a_cluster()
    with ray_session():
        return _deploy(settings)


def stop() -> None:
    _check_on_a_cluster()
    with ray_session():
        _remove()


def _check_on_a_cluster() -> None:
    if not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "local") == "local":
        raise UserError("--detach and --stop are for a cluster. Send them with `ray job submit`.")


def _deploy(settings: Serving) -> str:
    _check_rays_token()
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    key = key_from_environment(needed=not is_loopback(settings.host))
    if _get_global_client(raise_if_no_controller_running=False) is None:
        options = {
            "host": settings.host,
            "port": _free_port(settings),
            "request_timeout_s": _REQUEST_SECONDS,
        }
        controller = {"runtime_env": {"env_vars": _FAST_PATH}}  # the proxies inherit it
        serve.start(http_options=options, logging_config=_QUIET, controller_options=controller)
    # A Serve that was already running keeps its address, which may be open to the network.
    client = _get_global_client()
    assert client is not None
    host, port = client.http_config.host, client.http_config.port
    if host != settings.host or settings.port not in (0, port):
        raise UserError(f"Ray Serve already listens on {host}:{port}. Use that --host and --port.")
    serve.run(_bound(settings, key), name=_APP)
    return f"http://{host}:{port}"


def _check_rays_token() -> None:
    if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        raise UserError(
            "Serving needs Ray's token authentication, so unset RAY_AUTH_MODE: without it, "
            "each replica's internal port runs code for anyone on the network."
        )


def _remove() -> None:
    if set(serve.status().applications) <= {_APP}:
        serve.shutdown()
    else:
        serve.delete(_APP)


def _bound(settings: Serving, key: str | None) -> serve.Application:
    key_digest, log_bytes = digest(key) if key else None, int(settings.log_mb * 1e6)

    def app() -> FastAPI:
        from defectfarm.serving.app import build_app  # only replicas need its imports

        return build_app(key_digest, log_bytes)

    cluster = ray.cluster_resources()
    most = int(min(max(cluster.get("CPU", 1), 1), _MOST_REPLICAS))
    scaling = {
        "min_replicas": settings.replicas or 1,
        "max_replicas": settings.replicas or most,
        "target_ongoing_requests": 6,
        "upscale_delay_s": 5,
    }
    deployment = serve.deployment(
        serve.ingress(app)(),
        name="Endpoint",
        autoscaling_config=scaling,
        max_ongoing_requests=32,
        max_queued_requests=32,
        backpressure_config=BackpressureConfig(status_code=503, retry_after_s=1),
        logging_config=_QUIET,
        ray_actor_options={
            "num_cpus": 0,  # so that serving and a night's sweep never keep each other out
            "num_gpus": 0.25 if cluster.get("GPU") and can_use_a_gpu() else 0,
            "runtime_env": {"env_vars": _FAST_PATH | {"DEFECTFARM_HOME": str(home())}},
        },
    )
    return cast(serve.Application, deployment.bind())


def _free_port(settings: Serving) -> int:
    with listening(settings.host, settings.port) as probe:
        return int(probe.getsockname()[1])
