"""Listening sockets: opening one, lending it to other processes, and answering on it."""

import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from defectfarm.errors import UserError


def listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}."
        ) from error


@contextmanager
def lent(listener: socket.socket) -> Iterator[str]:
    """Gives a path from which this user's processes can `borrow` it."""

    class Lend(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            socket.send_fds(self.request, [b"-"], [listener.fileno()])

    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.UnixStreamServer(path := f"{folder}/port", Lend) as lender,
    ):
        threading.Thread(target=lender.serve_forever, daemon=True).start()
        try:
            yield path
        finally:
            lender.shutdown()


def borrow(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(path)
        return socket.socket(fileno=socket.recv_fds(line, 1, 1)[1][0])


class BackgroundServer:
    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        config = uvicorn.Config(
            app,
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
