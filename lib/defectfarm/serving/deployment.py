"""Puts the app on Ray Serve, and takes it off again."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve
from ray.serve.config import ProxyLocation
from ray.serve.schema import ApplicationStatus

from defectfarm.errors import UserError
from defectfarm.farm.startup import ray_session
from defectfarm.serving import gateway
from defectfarm.serving.application import QUIET, REPLICAS, build
from defectfarm.serving.placement import Placement
from defectfarm.serving.settings import Serving
from defectfarm.web.access import is_loopback, key_from_environment
from defectfarm.web.sockets import listening
from defectfarm.workspace.outputs import say

_APP = "defectfarm"
_CONTROLLER = {"runtime_env": {"env_vars": {"RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5"}}}
_USUAL_START_SECONDS = 30
_SECONDS_BETWEEN_LOOKS = 0.25


def application(arguments: dict[str, Any]) -> serve.Application:
    """For a Serve config or a RayService. Whatever the address, a key is required."""
    _check_rays_token()
    key = key_from_environment(needed=True)
    if "port" not in arguments:
        raise UserError(
            "The endpoint opens its own address. Move host and port from http_options to the "
            "application's args, and set `proxy_location: Disabled`."
        )
    settings = Serving.checked(arguments)
    return build(settings, key, Placement.on_this_cluster(settings))


@contextmanager
def endpoint(settings: Serving) -> Iterator[str]:
    """Serves every promoted model until the block ends, and gives the address."""
    key = _checked_key(settings)
    with _session():
        settings = _with_a_free_port(settings)
        try:
            yield _run(f"{_APP}:{settings.port}", settings, key)
        finally:
            _remove(f"{_APP}:{settings.port}")


def deploy(settings: Serving) -> str:
    """Leaves the endpoint running on the cluster. Deploying again updates it."""
    _check_on_a_cluster()
    key = _checked_key(settings)
    with _session():
        running = serve.status().applications.get(_APP)
        if not (running and gateway.NAME in running.deployments and settings.port):
            settings = _with_a_free_port(settings)
        try:
            return _run(_APP, settings, key)
        except BaseException:
            if not running:  # or it would go on asking for nodes
                _remove(_APP)
            raise


def stop() -> None:
    _check_on_a_cluster()
    with _session():
        _remove(*(app for app in serve.status().applications if app.partition(":")[0] == _APP))


@contextmanager
def _session() -> Iterator[None]:
    with ray_session():
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        yield


def _check_on_a_cluster() -> None:
    if not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "local") == "local":
        raise UserError("--detach and --stop are for a cluster. Send them with `ray job submit`.")


def _run(name: str, settings: Serving, key: str | None) -> str:
    placement = Placement.on_this_cluster(settings)
    # A Serve that is running already keeps its own options.
    serve.start(ProxyLocation.Disabled, logging_config=QUIET, controller_options=_CONTROLLER)
    target = serve.RunTarget(build(settings, key, placement), name, route_prefix=None)
    serve.run_many([target], wait_for_applications_running=False)
    _wait_until_running(name, placement, settings.wait_minutes)
    return f"http://{settings.host}:{settings.port}"


def _wait_until_running(name: str, placement: Placement, minutes: float) -> None:
    """Serve's own wait is silent and endless."""
    free = ray.available_resources()
    needs = {"CPU": placement.cpus, "GPU": placement.gpus}
    lacks_room = any(placement.fewest * needs[kind] > free.get(kind, 0) for kind in needs)
    began, has_said = time.monotonic(), False
    while (app := serve.status().applications[name]).status != ApplicationStatus.RUNNING:
        if app.status == ApplicationStatus.DEPLOY_FAILED:
            messages = [part.message for part in app.deployments.values() if part.message]
            cause = (messages or [app.message])[0].strip().rpartition("\n")[2]
            hint = " `--gpus 0` serves on CPUs." * ("GpuError" in cause)
            raise UserError(f"The endpoint did not start: {cause.split(': ', 1)[-1]}{hint}")
        waited = time.monotonic() - began
        if waited > minutes * 60:
            replicas = app.deployments.get(REPLICAS)
            running = replicas.replica_states.get("RUNNING", 0) if replicas else 0  # type: ignore[call-overload]
            raise UserError(
                f"The endpoint waited {minutes:g} minutes for {placement}, and got {running}. "
                "Free or add nodes, lower --replicas, or raise --wait-minutes."
            )
        if not has_said and (lacks_room or waited > _USUAL_START_SECONDS):
            say(f"Waiting up to {minutes:g} minutes for the cluster to run {placement}.")
            has_said = True
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _checked_key(settings: Serving) -> str | None:
    _check_rays_token()
    return key_from_environment(needed=not is_loopback(settings.host))


def _check_rays_token() -> None:
    if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        raise UserError(
            "Serving needs Ray's token authentication, so unset RAY_AUTH_MODE: without it, "
            "Ray's own ports run code for anyone who reaches them."
        )


def _remove(*apps: str) -> None:
    if set(serve.status().applications) <= set(apps):
        serve.shutdown()
        return
    for app in apps:
        serve.delete(app)


def _with_a_free_port(settings: Serving) -> Serving:
    """The gateway would share a port with another endpoint's, and not notice."""
    with listening(settings.host, settings.port) as probe:
        return settings.model_copy(update={"port": probe.getsockname()[1]})
