"""Describes the bodies that the routes read by themselves, so that `/docs` has a form for them."""

from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from defectfarm.registry.bundles import BundleRecord
from defectfarm.serving.service import VIEW_PREFIX
from defectfarm.serving.settings import MAX_IMAGES
from defectfarm.serving.traces import FIELDS

_FILE = {"type": "string", "format": "binary"}
_PLACES = {"type": "array", "items": {"type": "number"}}
_VERSION = [{"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}]
_POSITION = [
    {
        "name": name,
        "in": "query",
        "schema": _PLACES,
        "description": "The defect's place in the frame: one for each image, or several in one.",
    }
    for name in ("pixel_x", "pixel_y")
]
_TRACE = [
    {
        "name": name,
        "in": "query",
        "schema": {"type": "array", "items": {"type": "string"}},
        "description": "Echoed and logged. Give it once, or once for each defect.",
    }
    for name in FIELDS
]
_FILES = {"type": "array", "items": _FILE, "maxItems": MAX_IMAGES}
_FORM = {"type": "object", "required": ["file"], "properties": {"file": _FILES}}
_TENSOR = {
    "type": "object",
    "required": ["name", "shape", "datatype"],
    "properties": {
        "name": {"enum": ["image", "position"]},
        "shape": {
            "type": "array",
            "items": {"type": "integer"},
            "description": "For files, their number. For raw pixels, images × height × width, "
            "with or without × channels; a single image needs no first axis.",
        },
        "datatype": {"enum": ["BYTES", "UINT8", "UINT16", "INT32", "INT64", "FP32"]},
        "data": {
            "type": "array",
            "description": "Numbers, or for BYTES each image file in base64. Flat or nested.",
        },
    },
}
_TENSORS = {
    "type": "object",
    "properties": {"inputs": {"type": "array", "items": _TENSOR}},
    "example": {
        "inputs": [{"name": "image", "shape": [1], "datatype": "BYTES", "data": ["BASE64"]}]
    },
}
_PREDICTION = {
    "type": "object",
    "required": ["image", "label", "confidence", "review"],
    "properties": {
        "image": {"type": "string"},
        "label": {"type": ["string", "null"]},
        "confidence": {"type": ["number", "null"]},
        "review": {"type": "boolean", "description": "True when a person should look."},
        "reason": {"type": "string", "description": "Why, if `review` is true."},
        "unfamiliar": {"type": "boolean", "description": "It is unlike the training data."},
        "probabilities": {"type": "object", "additionalProperties": {"type": "number"}},
        "error": {"type": "string", "description": "Why this image has no label."},
    },
}
_REPLY = {
    "type": "object",
    "required": ["model", "version", "predictions"],
    "properties": {
        "model": {"type": "string"},
        "version": {"type": "string"},
        "predictions": {"type": "array", "items": _PREDICTION},
    },
}


def _body(content: dict[str, Any]) -> dict[str, Any]:
    kinds = {kind: {"schema": schema} for kind, schema in content.items()}
    return {"requestBody": {"required": True, "content": kinds}}


PINNED: dict[str, Any] = {"parameters": _VERSION}
PREDICT = _body({"multipart/form-data": _FORM, "application/octet-stream": _FILE}) | {
    "parameters": _POSITION + _TRACE,
    "responses": {"200": {"content": {"application/json": {"schema": _REPLY}}}},
}
PINNED_PREDICT = PREDICT | {"parameters": _VERSION + _POSITION + _TRACE}
INFER = _body({"application/json": _TENSORS})


def with_views(
    document: dict[str, Any], models: Iterable[BundleRecord], names_models: bool
) -> dict[str, Any]:
    """A copy whose requests have a field for each further view that one of the models needs."""
    users = defaultdict(list)
    for model in models:
        for view in model.preprocessing.further_views:
            users[VIEW_PREFIX + view].append(model.name)
    fields = {}
    for field, names in sorted(users.items()):
        which = ", ".join(sorted(names)) if names_models else "the models that have this view"
        fields[field] = _FILES | {"description": f"One for each file. Needed by {which}."}
    document = deepcopy(document)
    for path, methods in document["paths"].items():
        kinds = methods.get("post", {}).get("requestBody", {}).get("content")
        if path.endswith("/predict"):
            kinds["multipart/form-data"]["schema"]["properties"] |= fields
        elif path.endswith("/infer"):
            tensor = kinds["application/json"]["schema"]["properties"]["inputs"]["items"]
            tensor["properties"]["name"]["enum"] = ["image", *fields, "position"]
    return document
