"""`/v1`: plain HTTP, for curl and inspection tools."""

import asyncio
import math
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from defectfarm.data import images
from defectfarm.data.preprocessing import Position
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.serving import openapi
from defectfarm.serving.service import Service, Upload, with_places
from defectfarm.serving.settings import check_count
from defectfarm.web.bodies import read_body, read_form

_AXES = ("pixel_x", "pixel_y")


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/models", tags=["v1"])

    @router.get("")
    async def list_models() -> dict[str, Any]:
        """The version of each model that is being served."""
        loaded = sorted(service.library.current.items())
        return {"models": [predictor.record.model_dump(mode="json") for _, predictor in loaded]}

    @router.get("/{name}/versions/{version}", openapi_extra=openapi.PINNED)
    @router.get("/{name}")
    async def describe(name: str, request: Request) -> dict[str, Any]:
        """Its classes, preprocessing, scores, review threshold, origin and versions."""
        served = (await service.predictor(name, request.path_params.get("version"))).record
        return await asyncio.to_thread(lambda: Bundle.open(name, served.version).describe())

    @router.post("/{name}/versions/{version}/predict", openapi_extra=openapi.PINNED_PREDICT)
    @router.post("/{name}/predict", openapi_extra=openapi.PREDICT)
    async def predict(name: str, request: Request) -> JSONResponse:
        """One image as the body, or many in a form. A bad one among several fails alone."""
        predictor = await service.predictor(name, request.path_params.get("version"))
        body = await read_body(request)
        answers = await service.answer(predictor, body, lambda: _uploads(request, body))
        return JSONResponse(
            {"model": name, "version": predictor.record.version, "predictions": answers}
        )

    return router


def _uploads(request: Request, body: bytes) -> list[Upload]:
    fields = request.query_params.multi_items()
    files: list[tuple[str, bytes | images.Frame]] = [("image", body)]
    if (kind := request.headers.get("content-type", "")).lower().startswith("multipart/form-data"):
        parts = read_form(kind, body, lambda count: check_count(count // 3))
        files = [(part.filename, part.content) for part in parts if part.filename is not None]
        texts = (part for part in parts if part.filename is None)
        fields += [(part.name, part.content.decode(errors="replace")) for part in texts]
    # A misspelt position would otherwise be answered from the wrong place.
    for name in {name for name, _ in fields} - set(_AXES):
        raise UserError(f"{name!r} is neither a file, pixel_x nor pixel_y.")
    xs, ys = ([text for name, text in fields if name == axis] for axis in _AXES)
    if len(xs) != len(ys):
        raise UserError("pixel_x and pixel_y must be given together.")
    places = [*map(_position, xs, ys, strict=True)]
    return with_places(files, places if any(places) else [])


def _position(x: str, y: str) -> Position | None:
    try:
        return (math.floor(float(x)), math.floor(float(y))) if x or y else None
    except (ValueError, OverflowError) as error:
        raise UserError(f"({x[:20]!r}, {y[:20]!r}) is not a position in pixels.") from error
