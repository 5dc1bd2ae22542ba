"""Describes the bodies that the routes read by themselves, for the OpenAPI document."""

from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import models_json_schema

from defectfarm.registry.bundles import BundleRecord
from defectfarm.serving.schemas import File, Form, Query, Refusal
from defectfarm.serving.service import VIEW_PREFIX
from defectfarm.serving.tensors import Inference

_COMPONENT = "#/components/schemas/{model}"
_VERSION = [{"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}]
_QUERY = [
    {"name": name, "in": "query", "schema": schema, "description": schema.get("description", "")}
    for name, schema in Query.model_json_schema()["properties"].items()
]


def _body(content: dict[str, Any]) -> dict[str, Any]:
    kinds = {kind: {"schema": schema} for kind, schema in content.items()}
    return {"requestBody": {"required": True, "content": kinds}}


REFUSALS: dict[int | str, dict[str, Any]] = {"4XX": {"model": Refusal, "description": "Refused"}}
PINNED: dict[str, Any] = {"parameters": _VERSION}
PREDICT = {"parameters": _QUERY} | _body(
    {
        "multipart/form-data": Form.model_json_schema(),
        "application/octet-stream": TypeAdapter(File).json_schema(),
    }
)
PINNED_PREDICT = PREDICT | {"parameters": _VERSION + _QUERY}
INFER = _body({"application/json": {"$ref": _COMPONENT.format(model=Inference.__name__)}})


def completed(
    document: dict[str, Any], models: Iterable[BundleRecord], names_models: bool
) -> dict[str, Any]:
    """A copy with the types of `/v2`, and a field for each further view that a model needs."""
    users = defaultdict(list)
    for model in models:
        for view in model.preprocessing.further_views:
            users[VIEW_PREFIX + view].append(model.name)
    document = deepcopy(document)
    types = models_json_schema([(Inference, "validation")], ref_template=_COMPONENT)[1]
    document["components"]["schemas"] |= types["$defs"]
    for path, methods in document["paths"].items():
        if path.endswith("/predict"):
            kinds = methods["post"]["requestBody"]["content"]
            fields = kinds["multipart/form-data"]["schema"]["properties"]
            for field, names in sorted(users.items()):
                which = ", ".join(sorted(names)) if names_models else "the models with this view"
                told = {"title": field, "description": f"One for each file. Needed by {which}."}
                fields[field] = fields["file"] | told
    return document
