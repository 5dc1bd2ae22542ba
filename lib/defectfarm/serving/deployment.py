"""Puts the app on Ray Serve, on loopback."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import FastAPI
from ray import serve
from ray.serve.schema import LoggingConfig

from defectfarm.errors import UserError
from defectfarm.farm.startup import ray_session
from defectfarm.workspace.storage import home

_HOST = "127.0.0.1"
_APP = "defectfarm"


def _app() -> FastAPI:
    from defectfarm.serving.app import build_app  # only replicas need its imports

    return build_app()


@contextmanager
def endpoint(port: int) -> Iterator[str]:
    """Serves every promoted model until the block ends, and gives the address. 0 is any port."""
    port = _free_port(port)
    quiet = LoggingConfig(log_level="ERROR", enable_access_log=False)
    deployment = serve.deployment(
        serve.ingress(_app)(),
        name="Endpoint",
        max_ongoing_requests=64,
        max_queued_requests=256,
        logging_config=quiet,
        # No CPU is reserved, so that serving never keeps a job from starting.
        ray_actor_options={
            "num_cpus": 0,
            "runtime_env": {"env_vars": {"DEFECTFARM_HOME": str(home())}},
        },
    )
    with ray_session():
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        serve.start(http_options={"host": _HOST, "port": port}, logging_config=quiet)
        try:
            serve.run(deployment.bind(), name=_APP)
            yield f"http://{_HOST}:{port}"
        finally:
            if set(serve.status().applications) <= {_APP}:
                serve.shutdown()
            else:
                serve.delete(_APP)


def _free_port(port: int) -> int:
    try:
        with socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot serve on port {port}: {error}. Choose another with --port."
        ) from error
