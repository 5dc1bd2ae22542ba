"""The HTTP interface: a thin layer over the predictor."""

import secrets
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from defectfarm import __version__
from defectfarm.data.preprocessing import Position
from defectfarm.errors import LimitError, NotFoundError, UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.serving.library import Library

MAX_BODY_BYTES = 32 * 2**20
MAX_IMAGES = 256


class _NoAccessError(UserError):
    pass


_STATUS = {_NoAccessError: 401, NotFoundError: 404, LimitError: 413}


def build_app(key: str | None = None) -> FastAPI:
    async def check_key(request: Request) -> None:
        given = request.headers.get("authorization", "").encode()
        if key is not None and not secrets.compare_digest(given, f"Bearer {key}".encode()):
            raise _NoAccessError("Send the endpoint's key as `Authorization: Bearer KEY`.")

    # FastAPI's documentation pages load scripts from the internet.
    app = FastAPI(
        title="defectfarm", version=__version__, openapi_url=None, dependencies=[Depends(check_key)]
    )
    library = Library()

    @app.exception_handler(UserError)
    def refuse(request: Request, error: UserError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, _STATUS.get(type(error), 400))

    @app.get("/v1/models")
    def models() -> dict[str, Any]:
        return {"models": [Bundle.open(name).describe() for name in Bundle.names()]}

    @app.post("/v1/models/{name}/predict")
    async def predict(
        name: str, request: Request, pixel_x: int | None = None, pixel_y: int | None = None
    ) -> JSONResponse:
        if (pixel_x is None) != (pixel_y is None):
            raise UserError("pixel_x and pixel_y must be given together.")
        place = None if pixel_x is None or pixel_y is None else (pixel_x, pixel_y)
        return JSONResponse(await run_in_threadpool(answer, name, await _files(request), place))

    def answer(name: str, files: list[tuple[str, bytes]], place: Position | None) -> dict[str, Any]:
        predictor = library.predictor(name)
        crops = [predictor.prepare(content, [place])[0] for _, content in files]
        if len(crops) == 1 and isinstance(crops[0], UserError):
            raise crops[0]
        answers = zip(files, predictor.answers(crops), strict=True)
        predictions = [{"image": image, **answer} for (image, _), answer in answers]
        return {"model": name, "version": predictor.record.version, "predictions": predictions}

    return app


async def _files(request: Request) -> list[tuple[str, bytes]]:
    """The body itself, or each file of a multipart form."""
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        return [("image", b"".join([chunk async for chunk in _limited_body(request)]))]
    try:
        parser = MultiPartParser(request.headers, _limited_body(request), max_files=MAX_IMAGES)
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise UserError(f"The form cannot be read: {error}") from error
    uploads = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
    if not uploads or len(uploads) < len(form.multi_items()):
        raise UserError("Send only files in the form, and pixel_x and pixel_y in the address.")
    return [(upload.filename or "image", await upload.read()) for upload in uploads]


async def _limited_body(request: Request) -> AsyncGenerator[bytes, None]:
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise LimitError(f"The request is larger than {MAX_BODY_BYTES // 2**20} MB.")
        yield chunk
