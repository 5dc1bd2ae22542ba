"""Serves a campaign's page, with its training on Ray."""

from collections.abc import Iterator
from contextlib import contextmanager

from defectfarm.farm.startup import ray_session
from defectfarm.labelling.app import build_app
from defectfarm.labelling.background import advised
from defectfarm.labelling.campaign import Campaign
from defectfarm.serving.access import digest, key_from_environment
from defectfarm.serving.settings import is_loopback
from defectfarm.serving.sockets import BackgroundServer, listening


@contextmanager
def page(campaign: Campaign, host: str, port: int) -> Iterator[str]:
    key = key_from_environment(needed=not is_loopback(host))
    app = build_app(campaign, digest(key) if key else None)
    with listening(host, port) as listener, ray_session(), advised(campaign):
        address = f"http://{host}:{listener.getsockname()[1]}"
        server = BackgroundServer(app, listener)
        try:
            yield address
        finally:
            server.stop(seconds=3)  # a training that the page began is not waited for
