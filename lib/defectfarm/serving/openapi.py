"""Describes the bodies that the routes read by themselves, so that `/docs` has a form for them."""

from typing import Any

from defectfarm.serving.settings import MAX_IMAGES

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
_FORM = {
    "type": "object",
    "required": ["file"],
    "properties": {"file": {"type": "array", "items": _FILE, "maxItems": MAX_IMAGES}},
}
_PREDICTION = {
    "type": "object",
    "required": ["image", "label", "confidence", "review"],
    "properties": {
        "image": {"type": "string"},
        "label": {"type": ["string", "null"]},
        "confidence": {"type": ["number", "null"]},
        "review": {"type": "boolean", "description": "True when a person should look."},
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


def body(content: dict[str, Any]) -> dict[str, Any]:
    kinds = {kind: {"schema": schema} for kind, schema in content.items()}
    return {"requestBody": {"required": True, "content": kinds}}


PINNED: dict[str, Any] = {"parameters": _VERSION}
PREDICT = body({"multipart/form-data": _FORM, "application/octet-stream": _FILE}) | {
    "parameters": _POSITION,
    "responses": {"200": {"content": {"application/json": {"schema": _REPLY}}}},
}
PINNED_PREDICT = PREDICT | {"parameters": _VERSION + _POSITION}
