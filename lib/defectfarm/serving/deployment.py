"""Puts the app on Ray Serve, and takes it off again."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve
from ray.serve.config import ProxyLocation
from ray.serve.context import _get_global_client

from defectfarm.errors import UserError
from defectfarm.farm.startup import ray_session
from defectfarm.serving.replicas import FAST_PATH, QUIET, replicas
from defectfarm.serving.settings import REQUEST_SECONDS, Serving
from defectfarm.web.access import is_loopback, key_from_environment
from defectfarm.web.sockets import lent, listening

_APP = "defectfarm"


def application(arguments: dict[str, Any]) -> serve.Application:
    """For a Serve config or a RayService. Those listen on every interface, so a key is required."""
    _check_rays_token()
    return replicas(Serving.checked(arguments), key_from_environment(needed=True))


@contextmanager
def endpoint(settings: Serving) -> Iterator[str]:
    """Serves every promoted model until the block ends, and gives the address."""
    key = _checked_key(settings)
    with ray_session():
        is_one_machine = is_loopback(ray.util.get_node_ip_address())
        with (_direct if is_one_machine else _proxied)(settings, key) as address:
            yield address


@contextmanager
def _direct(settings: Serving, key: str | None) -> Iterator[str]:
    with listening(settings.host, settings.port) as listener, lent(listener) as lender:
        port = listener.getsockname()[1]
        if _running_serve() is None:
            _start_serve(proxy_location=ProxyLocation.Disabled)
        try:
            serve.run(replicas(settings, key, lender), name=f"{_APP}:{port}", route_prefix=None)
            yield f"http://{settings.host}:{port}"
        finally:
            _remove(f"{_APP}:{port}")


@contextmanager
def _proxied(settings: Serving, key: str | None) -> Iterator[str]:
    address = _deploy(settings, key)
    try:
        yield address
    finally:
        _remove(_APP)


def deploy(settings: Serving) -> str:
    """Leaves the endpoint running on the cluster. Deploying again updates it."""
    _check_on_a_cluster()
    key = _checked_key(settings)
    with ray_session():
        return _deploy(settings, key)


def stop() -> None:
    _check_on_a_cluster()
    with ray_session():
        _remove(*(app for app in serve.status().applications if app.partition(":")[0] == _APP))


def _check_on_a_cluster() -> None:
    if not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "local") == "local":
        raise UserError("--detach and --stop are for a cluster. Send them with `ray job submit`.")


def _deploy(settings: Serving, key: str | None) -> str:
    if _running_serve() is None:
        address = {"host": settings.host, "port": _free_port(settings)}
        _start_serve(http_options=address | {"request_timeout_s": REQUEST_SECONDS})
    # A Serve that was already running keeps its address, which may be open to the network.
    client = _running_serve()
    if not serve.status().proxies:
        raise UserError("`defectfarm serve` is running on this Ray already. Stop it first.")
    host, port = client.http_config.host, client.http_config.port
    if host != settings.host or settings.port not in (0, port):
        raise UserError(f"Ray Serve already listens on {host}:{port}. Use that --host and --port.")
    serve.run(replicas(settings, key), name=_APP)
    return f"http://{host}:{port}"


def _running_serve() -> Any:
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    return _get_global_client(raise_if_no_controller_running=False)


def _start_serve(**options: Any) -> None:
    controller = {"runtime_env": {"env_vars": FAST_PATH}}  # the proxies inherit it
    serve.start(logging_config=QUIET, controller_options=controller, **options)


def _checked_key(settings: Serving) -> str | None:
    _check_rays_token()
    return key_from_environment(needed=not is_loopback(settings.host))


def _check_rays_token() -> None:
    if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        raise UserError(
            "Serving needs Ray's token authentication, so unset RAY_AUTH_MODE: without it, "
            "each replica's internal port runs code for anyone on the network."
        )


def _remove(*apps: str) -> None:
    if set(serve.status().applications) <= set(apps):
        serve.shutdown()
        return
    for app in apps:
        serve.delete(app)


def _free_port(settings: Serving) -> int:
    with listening(settings.host, settings.port) as probe:
        return int(probe.getsockname()[1])
