"""The page and the requests that it makes."""

import getpass
import mimetypes
import threading
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from pydantic import BaseModel, Field, ValidationError

from defectfarm.errors import NotFoundError, UserError
from defectfarm.labelling.campaign import Campaign
from defectfarm.labelling.cards import Cards
from defectfarm.labelling.finishing import finish
from defectfarm.labelling.ledger import Event
from defectfarm.serving.access import NoAccessError, check_access
from defectfarm.serving.bodies import read_body
from defectfarm.serving.refusals import answer_errors
from defectfarm.settings import explain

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
    router, cards, ledger = APIRouter(prefix="/api"), Cards(campaign), campaign.ledger
    finishing = threading.Lock()

    @router.post("/cards")
    def hand_out(wish: Annotated[_Wish, Depends(_parsed(_Wish))]) -> dict[str, Any]:
        with campaign.lock:
            held = [ledger.rows[id_] for id_ in wish.held if id_ in ledger.rows]
            held = [row for row in held if campaign.is_open(row)]
            new = campaign.hand_out(wish.tab, held, wish.count, wish.suggested)
            stale = held if wish.advice != campaign.advice_number else []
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
        if id_ not in ledger.rows or not campaign.is_open(ledger.rows[id_]):
            raise NotFoundError("There is no such defect to label.")
        return Response(cards.frame(ledger.rows[id_]), media_type="image/png")

    @router.post("/events")
    def record(event: Annotated[Event, Depends(_parsed(Event))]) -> dict[str, Any]:
        with campaign.lock:
            ledger.record(Event(**event.model_dump(exclude={"created", "format"})))
        return {"saved": event.key}

    @router.post("/finish")
    def train() -> dict[str, Any]:
        if not finishing.acquire(blocking=False):
            raise UserError("The model is being trained already.")
        try:
            campaign.run = finish(campaign.job)["run"]
        finally:
            finishing.release()
        return {"run": campaign.run}

    return router
