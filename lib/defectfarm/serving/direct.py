"""On one machine, replicas take connections from one shared socket themselves.

Serve's proxy costs several times as much as a prediction. Serve still starts, restarts and scales
the replicas, and the load is spread here.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from ray.serve.config import AutoscalingContext
from starlette.types import Message, Receive, Scope, Send

from defectfarm.serving.admission import Admission
from defectfarm.web.sockets import BackgroundServer, borrow

_LOAD = "requests"
_SECONDS_BETWEEN_HANG_UPS = 0.25


class _LoadSpreader:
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
    def __init__(self, app: Callable[[], Admission], lender: str) -> None:
        self._admission = app()
        self._server = BackgroundServer(_LoadSpreader(self._admission), borrow(lender))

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
