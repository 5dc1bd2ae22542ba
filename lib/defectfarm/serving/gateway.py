"""The endpoint's one address, on the head. It relays connections and holds the replicas' metrics.

Serve's proxy costs several times as much as a prediction. Its HAProxy mode opens a port on every
interface, and its direct ingress gives each replica an address of its own.
"""

import asyncio
import time
from functools import cache
from typing import Any

from ray import serve

from defectfarm.farm import startup
from defectfarm.serving.settings import Serving
from defectfarm.web.relay import Backend, Relay
from defectfarm.web.sockets import listening

NAME = "Gateway"
_FORGOTTEN_AFTER_SECONDS = 30


class Gateway:
    async def __init__(self, settings: Serving, key_digest: bytes | None) -> None:  # type: ignore[misc]
        startup.keep_replica_on_loopback()
        self._key_digest, self._relay = key_digest, Relay(settings.request_timeout_s)
        self._metrics: dict[str, tuple[float, Any]] = {}
        # In an update, the new gateway listens before the old one stops.
        listener = listening(settings.host, settings.port, shared=True)
        self._server = await asyncio.get_running_loop().create_server(
            self._relay.accept, sock=listener, backlog=4096
        )

    async def offer(self, backend: Backend, key_digest: bytes | None) -> None:
        """In an update, a replica that asks for no key must not answer at an open address."""
        if key_digest == self._key_digest:
            self._relay.offer(backend)

    async def withdraw(self, backend: Backend) -> None:
        self._relay.withdraw(backend)

    async def keep_metrics(self, replica: str, metrics: Any) -> None:
        self._metrics[replica] = time.monotonic(), metrics

    async def metrics(self) -> dict[str, Any]:
        return {replica: metrics for replica, (_, metrics) in self._metrics.items()}

    async def check_health(self) -> None:
        self._relay.forget(_FORGOTTEN_AFTER_SECONDS)
        oldest = time.monotonic() - _FORGOTTEN_AFTER_SECONDS
        self._metrics = {name: kept for name, kept in self._metrics.items() if kept[0] > oldest}

    async def __del__(self) -> None:
        if hasattr(self, "_server"):
            self._server.close()
            await self._relay.finish()


@cache
def handle() -> Any:
    """Of the gateway of the replica that calls it."""
    return serve.get_deployment_handle(NAME)
