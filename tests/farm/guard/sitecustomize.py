"""On PYTHONPATH, it logs every connection of every Python process and stops all but loopback."""

import os
import sys
from pathlib import Path

LOG = Path(os.environ["CONNECTIONS_LOG"])


def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo" and arguments[0]:
        host = arguments[0]
    else:
        return
    with LOG.open("a") as log:
        log.write(f"{host}\n")
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise PermissionError(f"{host} is not loopback")


sys.addaudithook(guard)
