"""Listening sockets: opening one, and answering on it."""

import asyncio
import socket
import threading

import uvicorn
from starlette.types import ASGIApp

from defectfarm.errors import UserError


def listening(host: str, port: int, shared: bool = False) -> socket.socket:
    """Several of one user's processes can listen on a `shared` port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=socket.SOMAXCONN, reuse_port=shared
        )
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}."
        ) from error


class BackgroundServer:
    def __init__(
        self, app: ASGIApp, listener: socket.socket, http: type[asyncio.Protocol] | None = None
    ) -> None:
        config = uvicorn.Config(
            app,
            http=http or "auto",
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=90,
            timeout_graceful_shutdown=10,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self, seconds: float | None = None) -> None:
        """Requests that are under way get their answers first."""
        self._server.should_exit = True
        self._thread.join(seconds)
