"""Serves a package's folder of pages, which may load nothing from elsewhere."""

import mimetypes
from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import FastAPI, Response

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve_files(app: FastAPI, package: str, folder: str, page: str) -> None:
    """`index.html` is at the path `page`, and the other files are under their folder's name."""
    for home in (files(package) / folder, files(__package__) / "shared"):
        for file in home.iterdir():
            path = page if file.name == "index.html" else f"/{home.name}/{file.name}"
            app.get(path, include_in_schema=False)(_answer(file.read_bytes(), file.name))


def _answer(content: bytes, name: str) -> Callable[[], Awaitable[Response]]:
    async def answer() -> Response:
        return Response(content, headers=_HEADERS, media_type=mimetypes.guess_type(name)[0])

    return answer
