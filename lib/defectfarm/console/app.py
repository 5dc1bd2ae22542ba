"""The console's server: who may ask, the site's files, and its routes."""

import getpass
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, FastAPI, Request

from defectfarm.console.background import Learners
from defectfarm.console.campaign import Campaign
from defectfarm.console.open_datasets import OpenDatasets
from defectfarm.console.routes import datasets, labelling, models, runs
from defectfarm.console.run_index import RunIndex
from defectfarm.data.frames import content_hash
from defectfarm.data.store.records import DatasetRecord
from defectfarm.errors import UnavailableError, UserError
from defectfarm.farm.startup import ray_session
from defectfarm.web.access import (
    NoAccessError,
    check_access,
    digest,
    is_loopback,
    key_from_environment,
)
from defectfarm.web.errors import answer_errors
from defectfarm.web.files import serve_files
from defectfarm.web.sockets import BackgroundServer, listening
from defectfarm.workspace.storage import home

_OPENED_AHEAD = 3


def build_app(
    opened: OpenDatasets, index: RunIndex, key_digest: bytes | None, labelled: str = ""
) -> FastAPI:
    """The site starts on the labelling view of the data set `labelled`, if one is named."""
    workspace = content_hash(str(home()).encode())

    async def access(request: Request) -> None:
        check_access(request, key_digest)
        # Another port of this machine is another site too.
        origins = (urlsplit(origin).netloc for origin in request.headers.getlist("origin"))
        is_json = request.headers.get("content-type", "").startswith("application/json")
        if any(o != request.headers.get("host") for o in origins) or not (
            request.method == "GET" or is_json
        ):
            raise NoAccessError("Only the console's own pages may send this.")
        if request.headers.get("x-workspace", workspace) != workspace:
            raise UnavailableError(
                "This port now serves another workspace. Your answers are kept until it is back."
            )

    api = APIRouter(prefix="/api", dependencies=[Depends(access)])

    @api.get("/site")
    def site() -> dict[str, str]:
        return {"workspace": workspace, "user": getpass.getuser(), "labelled": labelled}

    for router in (*(m.routes(opened) for m in (labelling, datasets, models)), runs.routes(index)):
        api.include_router(router)
    app = FastAPI(openapi_url=None)
    answer_errors(app)
    app.include_router(api)
    serve_files(app, f"{__package__}", "site", "/")
    return app


def _read_ahead(opened: OpenDatasets, index: RunIndex) -> None:
    """So that no view's first screen waits for the workspace."""
    with suppress(UserError):
        index.overviews()
        newest = sorted(DatasetRecord.all(), key=lambda record: record.created, reverse=True)
        for record in newest[:_OPENED_AHEAD]:
            with opened.use(record.name) as dataset:
                dataset.pictures.in_full(0, dataset.log)


@contextmanager
def console(host: str, port: int, campaign: Campaign | None = None) -> Iterator[str]:
    """Without a campaign, Ray starts only when someone begins to label."""
    key = key_from_environment(needed=not is_loopback(host))
    with (
        listening(host, port) as listener,
        ray_session(here_if_remote=True) if campaign else nullcontext(),
        Learners() as learners,
    ):
        opened, index = OpenDatasets(learners), RunIndex()
        labelled = campaign.dataset.record.name if campaign else ""
        app = build_app(opened, index, digest(key) if key else None, labelled)
        if campaign:  # after the app, since its learner and FastAPI would import the same modules
            opened.add(campaign)
        address = f"http://{host}:{listener.getsockname()[1]}"
        server = BackgroundServer(app, listener)
        if not campaign:
            threading.Thread(target=_read_ahead, args=(opened, index), daemon=True).start()
        try:
            yield address
        finally:
            server.stop(seconds=3)  # a training that the page began is not waited for
            opened.close()
