"""The labelling page, the requests that it makes, and its server."""

import getpass
import mimetypes
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from pydantic import BaseModel, Field, ValidationError

from defectfarm.console.background import selecting
from defectfarm.console.campaign import Campaign
from defectfarm.console.cards import Cards
from defectfarm.console.event_log import Event
from defectfarm.console.finishing import finish
from defectfarm.errors import NotFoundError, UserError
from defectfarm.farm.startup import ray_session
from defectfarm.settings import explain
from defectfarm.web.access import (
    NoAccessError,
    check_access,
    digest,
    is_loopback,
    key_from_environment,
)
from defectfarm.web.bodies import read_body
from defectfarm.web.errors import answer_errors
from defectfarm.web.sockets import BackgroundServer, listening

_FILES = {"/": "page.html", "/page.js": "page.js", "/page.css": "page.css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Wish(BaseModel):
    tab: str = Field(max_length=64)
    held: list[str] = Field([], max_length=500)
    advice: int = -1
    """The number of the advice that the held cards came from."""
    count: int = Field(0, ge=0, le=100)
    suggested: str | None = None


def build_app(campaign: Campaign, key_digest: bytes | None) -> FastAPI:
    async def access(request: Request) -> None:
        check_access(request, key_digest)
        # Another port of this machine is another site too.
        origins = (urlsplit(origin).netloc for origin in request.headers.getlist("origin"))
        is_json = request.headers.get("content-type", "").startswith("application/json")
        if any(o != request.headers.get("host") for o in origins) or not (
            request.method == "GET" or is_json
        ):
            raise NoAccessError("Only the labelling page itself may send this.")

    app = FastAPI(openapi_url=None)
    answer_errors(app)
    app.include_router(_routes(campaign), dependencies=[Depends(access)])
    for path, name in _FILES.items():
        app.get(path)(_file(name))
    return app


def _file(name: str) -> Callable[[], Response]:
    content, kind = files(__package__).joinpath(name).read_bytes(), mimetypes.guess_type(name)[0]
    return lambda: Response(content, headers=_HEADERS, media_type=kind)


def _parsed(model: type[BaseModel]) -> Callable[[Request], Awaitable[BaseModel]]:
    """After the access check and within the limit on size, unlike FastAPI's own parsing."""

    async def parse(request: Request) -> BaseModel:
        try:
            return model.model_validate_json(await read_body(request))
        except ValidationError as error:
            raise UserError(explain(error)) from error

    return parse


def _routes(campaign: Campaign) -> APIRouter:
    router, cards, log = APIRouter(prefix="/api"), Cards(campaign), campaign.log
    finishing = threading.Lock()

    @router.post("/cards")
    def hand_out(wish: Annotated[_Wish, Depends(_parsed(_Wish))]) -> dict[str, Any]:
        with campaign.lock:
            held = [log.rows[id_] for id_ in wish.held if id_ in log.rows]
            held = [row for row in held if campaign.is_open(row)]
            new = campaign.hand_out(wish.tab, held, wish.count, wish.suggested)
            stale = held if wish.advice != campaign.selection_number else []
            status = campaign.status() | {
                "user": getpass.getuser(),
                "finishing": finishing.locked(),
            }
            return {
                "new": [*map(cards.card, new)],
                "renewed": [*map(cards.card, stale)],
                "status": status,
            }

    @router.get("/frames/{id_}")
    def frame(id_: str) -> Response:
        if id_ not in log.rows or not campaign.is_open(log.rows[id_]):
            raise NotFoundError("There is no such defect to label.")
        return Response(cards.frame(log.rows[id_]), media_type="image/png")

    @router.post("/events")
    def record(event: Annotated[Event, Depends(_parsed(Event))]) -> dict[str, Any]:
        with campaign.lock:
            log.record(Event(**event.model_dump(exclude={"created", "format"})))
        return {"saved": event.key}

    @router.post("/finish")
    def train() -> dict[str, Any]:
        if not finishing.acquire(blocking=False):
            raise UserError("The model is being trained already.")
        try:
            campaign.run = finish(campaign)["run"]
        finally:
            finishing.release()
        return {"run": campaign.run}

    return router


@contextmanager
def page(campaign: Campaign, host: str, port: int) -> Iterator[str]:
    key = key_from_environment(needed=not is_loopback(host))
    app = build_app(campaign, digest(key) if key else None)
    with listening(host, port) as listener, ray_session(), selecting(campaign):
        address = f"http://{host}:{listener.getsockname()[1]}"
        server = BackgroundServer(app, listener)
        try:
            yield address
        finally:
            server.stop(seconds=3)  # a training that the page began is not waited for
