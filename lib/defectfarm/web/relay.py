"""Passes TCP connections on to servers behind it, which take them from nobody else.

It parses nothing, so a request costs it two copies. Each connection opens with the server's secret.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_CONNECT_SECONDS = 3
_SECONDS_BETWEEN_TRIES = 0.1


def _refusal(status: str, message: str) -> bytes:
    body = f'{{"error": "{message}"}}'
    headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}".encode()


_NO_SERVER = _refusal("503 Service Unavailable\r\nRetry-After: 1", "No replica is running.")
_NOT_RELAYED = _refusal("401 Unauthorized", "This port is internal. Ask the endpoint's address.")


class Backend(NamedTuple):
    host: str
    port: int
    secret: bytes


class _End(asyncio.Protocol):
    """One of a relayed connection's two sockets. It reads no faster than the other can write."""

    transport: asyncio.Transport

    def __init__(self, other: _End | None = None) -> None:
        self.other, self.early = other, b""
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self.other:
            self.early += data
            self.transport.pause_reading()
        elif not self.other.transport.is_closing():
            self.other.transport.write(data)

    def pause_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
        if self.other:
            self.other.transport.close()


@dataclass
class _Use:
    heard_at: float = 0
    answers: bool = True
    clients: set[_End] = field(default_factory=set)


class Relay:
    """A new connection goes to the backend that has the fewest, or waits `patience` for one."""

    def __init__(self, patience: float) -> None:
        self._patience, self._is_finishing = patience, False
        self._backends: dict[Backend, _Use] = {}
        self._relaying: set[asyncio.Task[None]] = set()

    def accept(self) -> asyncio.Protocol:
        """The protocol factory for `loop.create_server`."""
        client = _End()
        self._relaying.add(task := asyncio.create_task(self._relay(client)))
        task.add_done_callback(self._relaying.discard)
        return client

    def offer(self, backend: Backend) -> None:
        use = self._backends.setdefault(backend, _Use())
        use.heard_at, use.answers = time.monotonic(), True

    def withdraw(self, backend: Backend) -> None:
        """It keeps its connections, and gets no new one."""
        if use := self._backends.get(backend):
            use.answers = False

    def forget(self, silent_seconds: float) -> None:
        """A host that was cut off closes no connection, so its clients would wait for ever."""
        for backend, use in list(self._backends.items()):
            if time.monotonic() - use.heard_at > silent_seconds:
                for client in self._backends.pop(backend).clients:
                    if client.other:
                        client.other.transport.abort()

    async def finish(self) -> None:
        """Call it once the listener is closed. Clients that still wait go to its successor."""
        self._is_finishing = True
        if self._relaying:
            await asyncio.wait(self._relaying, timeout=self._patience)

    async def _relay(self, client: _End) -> None:
        deadline = time.monotonic() + self._patience
        while not client.closed.done():
            if choices := [(b, use) for b, use in self._backends.items() if use.answers]:
                backend, use = min(choices, key=lambda choice: len(choice[1].clients))
                use.clients.add(client)
                with suppress(OSError):
                    await _connect(client, backend)
                    await client.closed
                use.clients.remove(client)
                use.answers &= client.closed.done()
            elif time.monotonic() < deadline and not self._is_finishing:
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
            elif self._is_finishing and await _handed_over(client):
                await client.closed
            else:
                client.transport.write(_NO_SERVER)
                return client.transport.close()


async def _handed_over(client: _End) -> bool:
    """To whoever now listens where the client called, so it gains no access that it lacked."""
    host, port = client.transport.get_extra_info("sockname")[:2]
    try:
        await _connect(client, Backend(host, port, secret=b""))
    except OSError:
        return False
    return True


async def _connect(client: _End, backend: Backend) -> None:
    async with asyncio.timeout(_CONNECT_SECONDS):
        transport, server = await asyncio.get_running_loop().create_connection(
            lambda: _End(client), backend.host, backend.port
        )
    if client.transport.is_closing() or transport.is_closing():
        return transport.close()
    early, client.early, client.other = client.early, b"", server
    client.transport.resume_reading()
    transport.write(backend.secret + early)


def relayed_only(secret: bytes) -> type[asyncio.Protocol]:
    """uvicorn's HTTP, for connections that open with `secret`."""

    class Relayed(HttpToolsProtocol):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self._opening = b""

        def data_received(self, data: bytes | memoryview) -> None:
            if missing := len(secret) - len(self._opening):
                self._opening, data = self._opening + data[:missing], data[missing:]
            if len(self._opening) < len(secret):
                return
            if not secrets.compare_digest(self._opening, secret):
                self.transport.write(_NOT_RELAYED)
                self.transport.close()
            elif data:
                super().data_received(data)

    return Relayed
