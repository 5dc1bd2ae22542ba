"""One replica: it answers on a port of its own, which only the gateway can use."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.serve.config import AutoscalingContext
from starlette.types import Message, Receive, Scope, Send

from defectfarm.farm import startup
from defectfarm.registry.runtime import check_gpu
from defectfarm.serving.admission import Admission
from defectfarm.serving.settings import Serving
from defectfarm.web.relay import Backend, relayed_only
from defectfarm.web.sockets import BackgroundServer, listening

_SECRET_BYTES = 16
"""No HTTP request is shorter, so a stranger's is refused at once."""
_SECONDS_BETWEEN_OFFERS = 1
_LOAD = "requests"
_SECONDS_BETWEEN_HANG_UPS = 0.25


class LoadSpreader:
    """While others wait, a client is now and then told to reconnect, perhaps elsewhere."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self._hung_up_at = admission, 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def reply(message: Message) -> None:
            if message.get("status") == 200 and self._should_hang_up():
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        await self._admission(scope, receive, reply)

    def _should_hang_up(self) -> bool:
        is_due = time.monotonic() - self._hung_up_at >= _SECONDS_BETWEEN_HANG_UPS
        if self._admission.ongoing < 2 or not is_due:
            return False
        self._hung_up_at = time.monotonic()
        return True


class Replica:
    def __init__(self, settings: Serving, key_digest: bytes | None, gateway: Any) -> None:
        from defectfarm.serving.app import build_app  # only replicas need its imports

        startup.keep_replica_on_loopback()
        if ray.get_gpu_ids():
            check_gpu()
        app = build_app(key_digest, settings)
        self._flush = app.state.service.flush
        self._admission = Admission(app, settings.request_timeout_s)
        host, secret = ray.util.get_node_ip_address(), secrets.token_bytes(_SECRET_BYTES)
        listener = listening(host, 0)
        backend = Backend(host, listener.getsockname()[1], secret)
        self._server = BackgroundServer(
            LoadSpreader(self._admission), listener, relayed_only(secret)
        )
        self._withdraw = partial(gateway.withdraw.remote, backend)
        self._offering = asyncio.create_task(_keep_offering(gateway, backend, key_digest))

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {_LOAD: self._admission.take_peak()}

    async def check_health(self) -> None:
        if not self._server.is_running():
            raise RuntimeError("The replica's server has stopped.")

    async def __del__(self) -> None:
        if hasattr(self, "_offering"):
            self._offering.cancel()
            with suppress(Exception):  # the gateway may be stopping too
                async with asyncio.timeout(_SECONDS_BETWEEN_OFFERS):
                    await self._withdraw()
                    await asyncio.sleep(0.1)  # for the connections that it has just made
            await asyncio.to_thread(self._server.stop)
            await asyncio.to_thread(self._flush)


async def _keep_offering(gateway: Any, backend: Backend, key_digest: bytes | None) -> None:
    """A gateway that has restarted knows of no replica."""
    while True:
        try:
            await gateway.offer.remote(backend, key_digest)
        except Exception as error:
            logging.getLogger("ray.serve").warning(f"The gateway does not answer: {error}")
        await asyncio.sleep(_SECONDS_BETWEEN_OFFERS)


def replicas_for_the_load(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    assert context.config is not None
    loads = (context.aggregated_metrics or {}).get(_LOAD, {})
    return sum(loads.values()) / context.config.get_target_ongoing_requests(), {}
