"""The Open Inference Protocol's tensors, as JSON and in its binary extension."""

import base64
import json
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from defectfarm.errors import LimitError, UserError
from defectfarm.serving.settings import check_count
from defectfarm.serving.traces import FIELDS, as_one_line
from defectfarm.settings import explain

HEADER_LENGTH = "Inference-Header-Content-Length"
_MOST_JSON_BYTES = 8 * 2**20  # parsed, JSON takes many times its size
_TYPES = {
    "BOOL": "?",
    "UINT8": "u1",
    "UINT16": "<u2",
    "INT32": "<i4",
    "INT64": "<i8",
    "FP32": "<f4",
}
_EXAMPLE: dict[str, Any] = {
    "inputs": [{"name": "image", "shape": [1], "datatype": "BYTES", "data": ["BASE64"]}]
}
_LENGTH = struct.Struct("<I")
_DATA_URI = re.compile(r"\Adata:[^,]{0,200};base64,", re.IGNORECASE)

Tensor = NDArray[Any]
"""BYTES is an array of `bytes` objects."""


class _Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class _Input(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    """`image`, `position`, or `image.NAME` for a further view."""
    shape: list[NonNegativeInt] = Field(max_length=4)
    """For files, their number. For raw pixels, [images ×] height × width [× channels]."""
    datatype: Literal["BYTES", "UINT8", "UINT16", "INT32", "INT64", "FP32"]
    parameters: _Parameters = _Parameters()
    data: list[Any] | None = None
    """Numbers, or for BYTES each image file in base64. Flat or nested."""


class _Output(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _RequestParameters(_Parameters):
    lot: str | int = ""
    wafer: str | int = ""
    step: str | int = ""
    tool: str | int = ""


class Inference(BaseModel):
    model_config = ConfigDict(json_schema_extra={"example": _EXAMPLE})

    id: str | None = None
    parameters: _RequestParameters = _RequestParameters()
    inputs: list[_Input] = Field(max_length=32)
    outputs: list[_Output] | None = Field(None, max_length=16)

    def trace(self) -> list[tuple[str, str]]:
        given = vars(self.parameters) | {"id": as_one_line(self.id or "")}
        return [(name, str(given[name])) for name in FIELDS]


def read_request(body: bytes, header_length: str | None) -> tuple[Inference, dict[str, Tensor]]:
    if header_length is not None and not (header_length.isdecimal() and len(header_length) < 12):
        raise UserError(f"{HEADER_LENGTH} is not a length.")
    start = len(body) if header_length is None else int(header_length)
    if start > _MOST_JSON_BYTES:
        raise LimitError(f"The JSON is over {_MOST_JSON_BYTES // 2**20} MB. Send binary tensors.")
    try:
        request = Inference.model_validate_json(body[:start])
    except ValidationError as error:
        raise UserError(f"The request is not valid: {explain(error)}") from error
    tensors = {}
    for given in request.inputs:
        end = start + (given.parameters.binary_data_size or 0)
        try:
            tensors[given.name] = _values(given, body[start:end]).reshape(given.shape)
        except (ValueError, TypeError, OverflowError, struct.error) as error:
            raise UserError(
                f"The input {given.name!r} does not fit its shape and type: {error}"
            ) from error
        start = end
    if start != len(body) or len(tensors) < len(request.inputs):
        raise UserError("The inputs repeat a name, or their sizes do not add up to the body's.")
    return request, tensors


def _values(given: _Input, binary: bytes) -> Tensor:
    if given.datatype == "BYTES":
        check_count(count := math.prod(given.shape))
        if given.data is None:
            return _split(binary, count)
        items = list(islice(_flattened(given.data), count + 1))
        if len(items) != count:
            raise ValueError(f"its shape says {count} files, and it holds another number")
        return np.array([_file(given.name, n, item) for n, item in enumerate(items)], object)
    if given.data is None:
        return np.frombuffer(binary, _TYPES[given.datatype])
    written = np.array(given.data)
    if written.size and written.dtype.kind not in "iuf":
        raise ValueError("it holds something other than numbers")
    with np.errstate(invalid="ignore", over="ignore"):
        values = written.astype(_TYPES[given.datatype])
    if given.datatype != "FP32" and (values != written).any():
        raise ValueError(f"a value is not a {given.datatype}")
    return values


def _flattened(data: list[Any]) -> Iterator[Any]:
    for item in data:
        yield from _flattened(item) if isinstance(item, list) else [item]


def _file(name: str, number: int, item: Any) -> bytes:
    """Base64 in either alphabet, with or without its padding and line breaks."""
    text = item.get("b64") if isinstance(item, dict) else item
    if isinstance(text, str):
        letters = "".join(_DATA_URI.sub("", text, 1).split()).rstrip("=")
        letters = letters.replace("-", "+").replace("_", "/") + "=" * (-len(letters) % 4)
        with suppress(ValueError):
            return base64.b64decode(letters, validate=True)
    raise UserError(
        f"Item {number} of the input {name!r} is not base64. In JSON, an image file is its base64 "
        'text, a data URI or {"b64": TEXT}. Paths and addresses are not read.'
    )


def _split(binary: bytes, count: int) -> Tensor:
    items, start = np.empty(count, object), 0
    for index in range(count):
        end = start + _LENGTH.size + _LENGTH.unpack_from(binary, start)[0]
        items[index], start = binary[start + _LENGTH.size : end], end
    if start != len(binary):
        raise ValueError("its lengths do not add up")
    return items


def write_reply(
    header: dict[str, Any], request: Inference, tensors: dict[str, Tensor]
) -> tuple[bytes, dict[str, str]]:
    """The body and the HTTP headers."""
    outputs: list[dict[str, Any]] = []
    binaries: list[bytes] = []
    for wanted in request.outputs or [_Output(name=name) for name in tensors]:
        if (tensor := tensors.get(wanted.name)) is None:
            raise UserError(f"There is no output {wanted.name!r}. Known: {', '.join(tensors)}.")
        output: dict[str, Any] = {
            "name": wanted.name,
            "datatype": datatype(tensor),
            "shape": tensor.shape,
        }
        own = wanted.parameters.binary_data
        if request.parameters.binary_data_output if own is None else own:
            binaries.append(_joined(tensor) if tensor.dtype == object else tensor.tobytes())
            outputs.append(output | {"parameters": {"binary_data_size": len(binaries[-1])}})
        else:
            outputs.append(output | {"data": tensor.ravel().tolist()})
    text = json.dumps(header | {"outputs": outputs}).encode()
    if not binaries:
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(text))}
    return b"".join([text, *binaries]), headers


def datatype(tensor: Tensor) -> str:
    return next((name for name, kind in _TYPES.items() if tensor.dtype == kind), "BYTES")


def _joined(texts: Tensor) -> bytes:
    return b"".join(_LENGTH.pack(len(item)) + item for item in (t.encode() for t in texts.ravel()))
