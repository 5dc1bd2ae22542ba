"""`/v2`: the Open Inference Protocol, for Triton's and KServe's clients."""

import asyncio
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from defectfarm import __version__
from defectfarm.data import images
from defectfarm.data.preprocessing import Position
from defectfarm.errors import NotFoundError, UserError
from defectfarm.registry.bundles import Bundle, ModelCard
from defectfarm.registry.predictor import Answers
from defectfarm.serving import openapi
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
from defectfarm.serving.tensors import (
    HEADER_LENGTH,
    Inference,
    Tensor,
    datatype,
    read_request,
    write_reply,
)
from defectfarm.web.bodies import read_body

NOT_READY = 400
"""The protocol answers a health check with 200 for true, and with 4xx for false."""
_CHANNELS = (1, 3, 4)


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["v2"])

    @router.get("")
    async def server() -> dict[str, Any]:
        return {"name": "defectfarm", "version": __version__, "extensions": ["binary_tensor_data"]}

    @router.get("/models/{name}/versions/{version}", openapi_extra=openapi.PINNED)
    @router.get("/models/{name}")
    async def metadata(name: str, request: Request) -> dict[str, Any]:
        record = (await service.predictor(name, request.path_params.get("version"))).record
        outputs = [
            {"name": key, "datatype": datatype(tensor), "shape": [-1, *tensor.shape[1:]]}
            for key, tensor in _outputs([], record.classes).items()
        ]
        return {
            "name": name,
            "versions": await asyncio.to_thread(Bundle.stored_versions, name),
            "platform": "onnx_onnxv1",
            "inputs": _inputs(record),
            "outputs": outputs,
            "classes": record.classes,
            "views": record.views,
        }

    @router.get("/models/{name}/versions/{version}/ready", openapi_extra=openapi.PINNED)
    @router.get("/models/{name}/ready")
    async def ready(name: str, request: Request) -> JSONResponse:
        """The status is 400 for a model that does not load, and 404 for an unknown one."""
        try:
            await service.predictor(name, request.path_params.get("version"))
        except UserError as error:
            status = 404 if isinstance(error, NotFoundError) else NOT_READY
            return JSONResponse({"name": name, "ready": False, "error": str(error)}, status)
        return JSONResponse({"name": name, "ready": True})

    @router.post(
        "/models/{name}/versions/{version}/infer", openapi_extra=openapi.INFER | openapi.PINNED
    )
    @router.post("/models/{name}/infer", openapi_extra=openapi.INFER)
    async def infer(name: str, request: Request) -> Response:
        predictor = await service.predictor(name, request.path_params.get("version"))
        body = await read_body(request)
        parsed: list[Inference] = []

        def read() -> list[Upload]:
            inference, inputs = read_request(body, request.headers.get(HEADER_LENGTH))
            parsed.append(inference)
            return with_traces(_uploads(predictor.record, inputs), inference.trace())

        outputs = _outputs(await service.answer(predictor, body, read), predictor.record.classes)
        header = {
            "model_name": name,
            "model_version": predictor.record.version,
            "id": parsed[0].id or "",
        }
        content, headers = write_reply(header, parsed[0], outputs)
        return Response(content, headers=headers)

    return router


def _inputs(model: ModelCard) -> list[dict[str, Any]]:
    names = ["image", *(VIEW_PREFIX + view for view in model.preprocessing.further_views)]
    return [
        *({"name": name, "datatype": "BYTES", "shape": [-1]} for name in names),
        {"name": "position", "datatype": "INT32", "shape": [-1, 2]},
    ]


def _uploads(model: ModelCard, inputs: dict[str, Tensor]) -> list[Upload]:
    views = [name for name in inputs if name.startswith(VIEW_PREFIX)]
    if "image" not in inputs or inputs.keys() - {"image", "position", *views}:
        raise UserError("The inputs are `image` and, if needed, `position` and `image.NAME`.")
    places = inputs.get("position", np.empty((0, 2), int))
    places = places[None] if places.shape == (2,) else places
    if places.dtype.kind not in "iu" or places.shape[1:] != (2,):
        raise UserError("`position` holds whole numbers, as images × 2: pixel_x, then pixel_y.")
    check_count(len(places))
    files = [(str(number), item) for number, item in enumerate(_contents(inputs["image"]))]
    sent = ((name, item) for name in views for item in _contents(inputs[name]))
    positions: list[Position | None] = [(x, y) for x, y in places.tolist()]
    return with_places(files, positions, further_views(model, sent, len(files)))


def _contents(given: Tensor) -> list[Content]:
    if given.dtype == object:
        return list(given.ravel())
    if given.dtype == np.int64:
        raise UserError("Raw pixels are UINT8, UINT16, INT32 or FP32, and not INT64.")
    if given.ndim < 2:
        raise UserError("Raw pixels are images × height × width, with or without × channels.")
    # No frame is 4 pixels wide or less, so such an axis holds the channels of a single image.
    if given.ndim == 2 or (given.ndim == 3 and given.shape[2] in _CHANNELS):
        given = given[None]
    if given.shape[3:] == (4,):  # alpha is ignored, as in files
        given = np.ascontiguousarray(given[..., :3])
    check_count(len(given))
    return [images.from_array(item) for item in given]


def _outputs(answers: Answers, classes: list[str]) -> dict[str, Tensor]:
    """An image that failed alone has an empty label, its `error`, and `review`."""
    none = dict.fromkeys(classes, 0.0)
    probabilities = [list(answer.get("probabilities", none).values()) for answer in answers]
    return {
        "label": np.array([answer["label"] or "" for answer in answers], object),
        "confidence": np.array([answer["confidence"] or 0 for answer in answers], np.float32),
        "probabilities": np.array(probabilities, np.float32).reshape(-1, len(classes)),
        "review": np.array([answer["review"] for answer in answers], bool),
        "reason": np.array([answer.get("reason", "") for answer in answers], object),
        "error": np.array([answer.get("error", "") for answer in answers], object),
    }
