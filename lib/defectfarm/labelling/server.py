"""Serves a campaign's page, with its training on Ray."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from defectfarm.farm.startup import ray_session
from defectfarm.labelling.app import build_app
from defectfarm.labelling.background import advised
from defectfarm.labelling.campaign import Campaign
from defectfarm.serving.access import digest, key_from_environment, listening
from defectfarm.serving.settings import is_loopback


@contextmanager
def page(campaign: Campaign, host: str, port: int) -> Iterator[str]:
    key = key_from_environment(needed=not is_loopback(host))
    app = build_app(campaign, digest(key) if key else None)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))
    with listening(host, port) as socket, ray_session(), advised(campaign):
        thread = threading.Thread(target=server.run, args=([socket],), daemon=True)
        address = f"http://{host}:{socket.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(5)
