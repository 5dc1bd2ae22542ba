"""The bodies of `/v1` as types, from which the OpenAPI document is made."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from defectfarm.registry.review import Reason
from defectfarm.serving.settings import MAX_IMAGES

File = Annotated[bytes, WithJsonSchema({"type": "string", "format": "binary"})]


class _Documented(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Form(_Documented):
    file: list[File] = Field(max_length=MAX_IMAGES)


class Query(_Documented):
    """These can also be fields of the form. Each is given once for each defect."""

    pixel_x: list[float] = []
    """The defect's column in its frame."""
    pixel_y: list[float] = []
    """The defect's row in its frame."""
    lot: list[str] = []
    """Echoed, counted and logged. Once is enough for all defects, as for the next four."""
    wafer: list[str] = []
    step: list[str] = []
    tool: list[str] = []
    id: list[str] = []


class Prediction(_Documented):
    model_config = ConfigDict(extra="forbid")

    image: str
    label: str | None
    confidence: float | None
    review: bool
    """True when a person should look."""
    reason: Reason | None = None
    unfamiliar: bool | None = None
    """It may be of a new kind, or is unlike the training data."""
    novelty: float | None = None
    probabilities: dict[str, float] | None = None
    error: str | None = None
    """Why this image has no label."""
    pixel_x: int | None = None
    pixel_y: int | None = None
    defect_x: int | None = None
    defect_y: int | None = None
    heatmap: list[list[float]] | None = None
    """With `defect_x` and `defect_y`, from an anomaly detector that shows where."""
    lot: str | None = None
    wafer: str | None = None
    step: str | None = None
    tool: str | None = None
    id: str | None = None


class Reply(_Documented):
    model: str
    version: str
    predictions: list[Prediction]


class Refusal(_Documented):
    error: str
    """The cause, as a sentence."""
