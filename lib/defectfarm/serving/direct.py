"""On one machine, replicas take connections from one shared socket themselves.

Serve's proxy costs several times as much as a prediction. Serve still starts, restarts and scales
the replicas, and the proxy's other work is done here: bounding the queue and spreading the load.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from ray.serve.config import AutoscalingContext
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from defectfarm.serving.settings import ONGOING, QUEUED, REQUEST_SECONDS, RETRY_SECONDS
from defectfarm.serving.sockets import BackgroundServer, borrow

_LOAD = "requests"
_SECONDS_BETWEEN_HANG_UPS = 0.25
_FULL = JSONResponse({"error": "The endpoint is busy."}, 503, {"Retry-After": str(RETRY_SECONDS)})
_LATE = JSONResponse({"error": f"The request took over {REQUEST_SECONDS} s."}, 408)


class Admission:
    """Stands in front of the app."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._ongoing, self._peak, self._hung_up_at = app, 0, 0, 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._ongoing >= ONGOING + QUEUED:
            return await _FULL(scope, receive, send)

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start" and self._should_hang_up():
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        self._ongoing += 1
        self._peak = max(self._peak, self._ongoing)
        try:
            await asyncio.sleep(0)  # so that all that have arrived are counted first
            async with asyncio.timeout(REQUEST_SECONDS):
                await self._app(scope, receive, reply)
        except TimeoutError:
            await _LATE(scope, receive, send)
        finally:
            self._ongoing -= 1

    def _should_hang_up(self) -> bool:
        """While others wait, a client is now and then told to reconnect, perhaps elsewhere."""
        if self._ongoing < 2 or time.monotonic() - self._hung_up_at < _SECONDS_BETWEEN_HANG_UPS:
            return False
        self._hung_up_at = time.monotonic()
        return True

    def take_peak(self) -> int:
        """The most requests at once since the last call."""
        peak, self._peak = self._peak, self._ongoing
        return peak


class Replica:
    def __init__(self, app: Callable[[], ASGIApp], lender: str) -> None:
        self._admission = Admission(app())
        self._server = BackgroundServer(self._admission, borrow(lender))

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {_LOAD: self._admission.take_peak()}

    async def check_health(self) -> None:
        if not self._server.is_running():
            raise RuntimeError("The replica's server has stopped.")

    async def __del__(self) -> None:
        await asyncio.to_thread(self._server.stop)


def replicas_for_the_load(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    assert context.config is not None
    loads = (context.aggregated_metrics or {}).get(_LOAD, {})
    return sum(loads.values()) / context.config.get_target_ongoing_requests(), {}
