"""Puts the app on Ray Serve."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from fastapi import FastAPI
from ray import serve
from ray.serve.schema import LoggingConfig

from defectfarm.errors import UserError
from defectfarm.farm.startup import ray_session
from defectfarm.workspace.storage import home

KEY_VARIABLE = "DEFECTFARM_API_KEY"
_HOST = "127.0.0.1"
_APP = "defectfarm"
_QUIET = LoggingConfig(log_level="ERROR", enable_access_log=False)


def application(arguments: dict[str, str]) -> serve.Application:
    """For a Serve config or a RayService. Those listen on every interface, so a key is required."""
    if not os.environ.get(KEY_VARIABLE):
        raise UserError(f"Set {KEY_VARIABLE}: this endpoint would be open to the network.")
    return _bound(needs_key=True)


def _bound(needs_key: bool) -> serve.Application:
    def app() -> FastAPI:
        from defectfarm.serving.app import build_app  # only replicas need its imports

        # Read in the replica, so that the key is never part of Serve's stored state.
        return build_app(os.environ[KEY_VARIABLE] if needs_key else None)

    # No CPU is reserved, so that serving never keeps a job from starting.
    options = {"num_cpus": 0, "runtime_env": {"env_vars": {"DEFECTFARM_HOME": str(home())}}}
    deployment = serve.deployment(
        serve.ingress(app)(),
        name="Endpoint",
        max_ongoing_requests=64,
        max_queued_requests=256,
        logging_config=_QUIET,
        ray_actor_options=options,
    )
    return cast(serve.Application, deployment.bind())


@contextmanager
def endpoint(port: int) -> Iterator[str]:
    """Serves every promoted model until the block ends, and gives the address. 0 is any port."""
    port = _free_port(port)
    with ray_session():
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        serve.start(http_options={"host": _HOST, "port": port}, logging_config=_QUIET)
        try:
            serve.run(_bound(needs_key=False), name=_APP)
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
