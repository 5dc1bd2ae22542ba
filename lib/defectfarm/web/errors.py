"""One form of error for every HTTP app."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from defectfarm.errors import LimitError, NotFoundError, StorageError, UnavailableError, UserError
from defectfarm.web.access import NoAccessError

_STATUS = {
    NoAccessError: 401,
    NotFoundError: 404,
    LimitError: 413,
    StorageError: 503,
    UnavailableError: 503,
}


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(UserError)
    async def refuse(request: Request, error: UserError) -> JSONResponse:
        return _error(str(error), _STATUS.get(type(error), 400))

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> JSONResponse:
        return _error(error.detail, error.status_code, error.headers)


def _error(message: str, status: int, headers: Any = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)
