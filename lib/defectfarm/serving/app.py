"""The HTTP app: both protocols, health and metrics."""

from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

from defectfarm import __version__
from defectfarm.serving import openapi, v1, v2
from defectfarm.serving.service import Service
from defectfarm.serving.settings import Logging
from defectfarm.web.access import check_access
from defectfarm.web.errors import answer_errors
from defectfarm.web.files import serve_files


def build_app(key_digest: bytes | None, settings: Logging) -> FastAPI:
    # FastAPI's own documentation page would load its scripts from the internet.
    app = FastAPIOffline(
        docs_url="/reference",
        redoc_url=None,
        title="defectfarm",
        version=__version__,
        swagger_ui_parameters={"validatorUrl": None},
    )
    service = app.state.service = Service(settings)

    async def access(request: Request) -> None:
        check_access(request, key_digest)

    # HTTPBearer only gives the documentation page its box for the key.
    guarded = [Depends(access), *([Depends(HTTPBearer(auto_error=False))] if key_digest else [])]
    for protocol in (v1, v2):
        app.include_router(
            protocol.routes(service), dependencies=guarded, responses=openapi.REFUSALS
        )

    answer_errors(app)
    serve_files(app, f"{__package__}", "form", "/docs")
    document = app.openapi

    def with_the_served_views() -> dict[str, Any]:
        served = [predictor.record for predictor in list(service.library.current.values())]
        # Anyone may read the document, so behind a key it does not name the models.
        return openapi.completed(document(), served, names_models=not key_digest)

    app.openapi = with_the_served_views  # type: ignore[method-assign]

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.get("/-/healthz", include_in_schema=False)  # where KubeRay asks
    @app.get("/v2/health/live", tags=["health"])
    async def live() -> dict[str, Any]:
        return {"live": True}

    @app.get("/v2/health/ready", tags=["health"])
    async def ready() -> JSONResponse:
        """Once every model is loaded. Until then, the status is 400."""
        is_ready = service.library.is_ready
        # The specification names this answer `live`, and KServe's client reads `ready`.
        return JSONResponse(
            {"live": is_ready, "ready": is_ready}, 200 if is_ready else v2.NOT_READY
        )

    @app.get("/metrics", tags=["health"], dependencies=guarded)
    def metrics() -> Response:
        return Response(service.all_metrics(), media_type=CONTENT_TYPE_LATEST)

    return app
