"""Joins the cluster that `RAY_ADDRESS` names, or starts a private Ray that stays on loopback.

Ray has no public way to start without calling out, so this file reaches into its private parts.
"""

import logging
import os
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import auto_init_hook, ray_constants, worker
from ray._private.node import Node
from ray._private.utils import write_ray_address

from defectfarm.errors import UserError

_NO_STATISTICS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # not an address, so no socket opens
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes the node's address 127.0.0.1, on Linux too
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
# Pixels are shared through the node's cache, so little passes through the object store.
_OBJECT_STORE_BYTES = 512 * 2**20


@contextmanager
def ray_session(here_if_remote: bool = False) -> Iterator[None]:
    """Inside a session that is already open, it does nothing."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    is_remote = address.startswith(("http://", "https://", "ray://"))
    if ray.is_initialized():
        yield
    elif address == "local" or (is_remote and here_if_remote):
        with private_ray():
            yield
    elif is_remote:
        raise UserError(
            f"RAY_ADDRESS is {address}, a remote cluster. Send the command there with "
            "`ray job submit`, or set RAY_ADDRESS=local to run it here."
        )
    else:
        with _connected(address=address):
            yield


@contextmanager
def private_ray(jobs_port: int | None = None, **options: Any) -> Iterator[None]:
    """With `jobs_port`, it takes `ray job submit` there."""
    if jobs_port:
        options |= {"include_dashboard": True, "dashboard_port": jobs_port}
    with ExitStack() as stack:
        stack.enter_context(loopback_only())
        # Nothing autoscales here and no log is streamed, so two processes are spared.
        for idle in ("start_monitor", "start_log_monitor"):
            stack.enter_context(_replaced(Node, idle, lambda node: None))
        logs = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
        defaults = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
        options = defaults | {"_temp_dir": stack.enter_context(logs)} | options
        stack.enter_context(_connected(address="local", **options))
        # Without this, a submitted job joins whichever Ray on the machine it finds first.
        write_ray_address(ray.get_runtime_context().gcs_address, options["_temp_dir"])
        yield


def start_node(arguments: Sequence[str]) -> None:
    """`ray start` with these arguments, on one of several hosts. It makes no outbound call."""
    from ray.scripts.scripts import start

    with _without_calling_out():
        start(arguments)


@contextmanager
def loopback_only() -> Iterator[None]:
    """A head that starts in this block listens on loopback and makes no outbound call."""
    start_raylet = Node.start_raylet

    def start_raylet_on_free_ports(node: Node, *arguments: Any, **options: Any) -> None:
        node._ray_params.dashboard_agent_listen_port = 0  # a fixed one would collide
        start_raylet(node, *arguments, **options)

    with (
        _without_calling_out(),
        environment(**_PRIVATE),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        _replaced(Node, "start_raylet", start_raylet_on_free_ports),
    ):
        yield


@contextmanager
def _without_calling_out() -> Iterator[None]:
    start_dashboard = Node.start_api_server

    def start_quiet_dashboard(node: Node, **options: Any) -> None:
        # It asks the cloud metadata addresses where it runs, unless its home has this file.
        if options["include_dashboard"] is False:
            return
        token = os.environ.get("RAY_AUTH_TOKEN_PATH", str(Path.home() / ".ray" / "auth_token"))
        home = Path(node.get_session_dir_path())
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        with environment(HOME=str(home), RAY_AUTH_TOKEN_PATH=token):
            start_dashboard(node, **options)

    # A submitted `python` is then the one that has defectfarm.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    with (
        environment(**_NO_STATISTICS, PATH=path),
        _replaced(Node, "start_api_server", start_quiet_dashboard),
    ):
        yield


def keep_replica_on_loopback() -> None:
    """Called as a Serve replica is built. Serve would open its gRPC port on every interface."""
    from ray.serve._private import replica

    add_port: Any = replica.add_port_to_grpc_server  # type: ignore[attr-defined]
    setattr(replica, "add_port_to_grpc_server", lambda server, _: add_port(server, "127.0.0.1:0"))  # noqa: B010


@contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _connected(**options: Any) -> Iterator[None]:
    with ExitStack() as stack:
        on_terminate = signal.getsignal(signal.SIGTERM)
        if is_main := threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, on_terminate)
        else:  # only the main thread could take Ray's handler away again
            stack.enter_context(
                _replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True)
            )
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                ray.init(**_QUIET, **options)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"Cannot join Ray at {options['address']}: {error}") from error
        if is_main:  # the handler that Ray has just set prints a native stack trace
            signal.signal(
                signal.SIGTERM, exit_cleanly if on_terminate is signal.SIG_DFL else on_terminate
            )
        # Ray would print its notices on standard output, which belongs to the command's result.
        stack.enter_context(_replaced(worker, "_worker_logs_enabled", False))
        stack.callback(ray.shutdown)
        try:
            yield
        except BaseException:
            # A thread that outlives the session would start a stock Ray, which calls out.
            auto_init_hook.enable_auto_connect = False
            raise


def exit_cleanly(number: int, frame: object) -> None:
    """Unlike the default action, it lets a run record that it was interrupted."""
    sys.exit(128 + number)
