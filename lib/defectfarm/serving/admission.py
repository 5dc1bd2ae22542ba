"""Bounds the requests in a replica, so that it refuses quickly and its memory stays bounded."""

import asyncio

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from defectfarm.serving.settings import MAX_REQUESTS, RETRY_SECONDS, UPLOAD_SECONDS

_FULL = JSONResponse({"error": "The endpoint is busy."}, 503, {"Retry-After": str(RETRY_SECONDS)})
_LATE = JSONResponse({"error": "The request took too long."}, 408, {"Connection": "close"})


class Admission:
    """Stands in front of the app. Health checks pass it, since a busy replica is still alive."""

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds, self._peak = app, seconds, 0
        self.ongoing = 0
        self._uploads: dict[asyncio.Timeout, float] = {}
        """The deadline of each request whose body is arriving, and since when. Oldest first."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith(("/v2/health/", "/-/healthz")):
            return await self._app(scope, receive, send)
        if self.ongoing >= MAX_REQUESTS and not self._end_a_slow_upload():
            return await _FULL(scope, receive, send)
        clock, deadline = asyncio.get_running_loop().time, asyncio.timeout(self._seconds)

        async def receive_body() -> Message:
            self._uploads.setdefault(deadline, clock())
            if not (message := await receive()).get("more_body"):
                self._uploads.pop(deadline, None)
            return message

        self.ongoing += 1
        self._peak = max(self._peak, self.ongoing)
        try:
            await asyncio.sleep(0)  # so that all that have arrived are counted first
            async with deadline:
                await self._app(scope, receive_body, send)
        except TimeoutError:
            self._uploads.pop(deadline, None)
            await _LATE(scope, receive, send)
        finally:
            self._uploads.pop(deadline, None)
            self.ongoing -= 1

    def _end_a_slow_upload(self) -> bool:
        """Its place goes to a newcomer, so that stalled clients cannot shut the others out."""
        now = asyncio.get_running_loop().time()
        deadline, since = next(iter(self._uploads.items()), (None, now))
        if deadline is None or now - since < UPLOAD_SECONDS:
            return False
        del self._uploads[deadline]
        if not deadline.expired():
            deadline.reschedule(now)
        return True

    def take_peak(self) -> int:
        """The most requests at once since the last call."""
        peak, self._peak = self._peak, self.ongoing
        return peak
