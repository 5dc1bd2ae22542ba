"""`/v1`: plain HTTP, for curl and inspection tools."""

import asyncio
import math
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from defectfarm.data.preprocessing import Position
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle, ModelCard
from defectfarm.serving import openapi
from defectfarm.serving.schemas import Reply
from defectfarm.serving.service import (
    VIEW_PREFIX,
    Content,
    Service,
    Upload,
    further_views,
    with_places,
    with_traces,
)
from defectfarm.serving.settings import check_count
from defectfarm.serving.traces import FIELDS
from defectfarm.web.bodies import read_body, read_form

_AXES = ("pixel_x", "pixel_y")


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/models", tags=["v1"])

    @router.get("")
    async def list_models() -> dict[str, Any]:
        """The version of each model that is being served."""
        records = [predictor.record for _, predictor in sorted(service.library.current.items())]
        return {"models": [one.model_dump(mode="json") | {"views": one.views} for one in records]}

    @router.get("/{name}/versions/{version}", openapi_extra=openapi.PINNED)
    @router.get("/{name}")
    async def describe(name: str, request: Request) -> dict[str, Any]:
        """Its classes, views, preprocessing, scores, review threshold, origin and versions."""
        served = (await service.predictor(name, request.path_params.get("version"))).record
        return await asyncio.to_thread(lambda: Bundle.open(name, served.version).describe())

    @router.post(
        "/{name}/versions/{version}/predict",
        openapi_extra=openapi.PINNED_PREDICT,
        response_model=Reply,
    )
    @router.post("/{name}/predict", openapi_extra=openapi.PREDICT, response_model=Reply)
    async def predict(name: str, request: Request) -> JSONResponse:
        """One image as the body, or many in a form. A bad one among several fails alone.

        A form gives further views as `image.NAME`, one for each `file` and in the same order.
        """
        predictor = await service.predictor(name, request.path_params.get("version"))
        body = await read_body(request)
        answers = await service.answer(
            predictor, body, lambda: _uploads(predictor.record, request, body)
        )
        return JSONResponse(
            {"model": name, "version": predictor.record.version, "predictions": answers}
        )

    return router


def _uploads(model: ModelCard, request: Request, body: bytes) -> list[Upload]:
    fields = request.query_params.multi_items()
    files: list[tuple[str, Content]] = [("image", body)]
    views: list[tuple[str, Content]] = []
    if (kind := request.headers.get("content-type", "")).lower().startswith("multipart/form-data"):
        files, parts_a_defect = [], len(model.views) + len(_AXES) + len(FIELDS)
        for part in read_form(kind, body, lambda count: check_count(count // parts_a_defect)):
            if part.name.startswith(VIEW_PREFIX):
                views.append((part.name, part.content))
            elif part.filename is not None:
                files.append((part.filename, part.content))
            else:
                fields.append((part.name, part.content.decode(errors="replace")))
    # A misspelt position would otherwise be answered from the wrong place.
    for name in {name for name, _ in fields} - {*_AXES, *FIELDS}:
        raise UserError(f"{name!r} is neither a file nor one of {', '.join(_AXES + FIELDS)}.")
    xs, ys = ([text for name, text in fields if name == axis] for axis in _AXES)
    if len(xs) != len(ys):
        raise UserError("pixel_x and pixel_y must be given together.")
    places = [*map(_position, xs, ys, strict=True)]
    further = further_views(model, views, len(files))
    uploads = with_places(files, places if any(places) else [], further)
    return with_traces(uploads, (field for field in fields if field[0] in FIELDS))


def _position(x: str, y: str) -> Position | None:
    try:
        return (math.floor(float(x)), math.floor(float(y))) if x or y else None
    except (ValueError, OverflowError) as error:
        raise UserError(f"({x[:20]!r}, {y[:20]!r}) is not a position in pixels.") from error
