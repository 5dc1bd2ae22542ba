"""Label Studio's exports JSON and JSON-MIN: a list of tasks, with places in percent."""

from collections import defaultdict
from collections.abc import Iterable
from math import cos, radians, sin
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field, TypeAdapter, ValidationError

from defectfarm.data.ingest.annotations.frames import SHARES, AnnotatedFrame, Lenient, Mark, parsed
from defectfarm.data.ingest.names import is_image
from defectfarm.data.ingest.paths import without_url

_SHAPES = ("rectangle", "polygon", "keypoint", "ellipse", "brush", "")
_CHOICES = ("choice", "choices", "label", "class", "category")


class _Region(Lenient):
    labels: list[str] = Field(
        [], validation_alias=AliasChoices(*(f"{shape}labels" for shape in _SHAPES), "choices")
    )
    taxonomy: list[list[str]] = []
    x: float | None = None
    y: float = 0
    width: float = 0
    height: float = 0
    radiusX: float = 0
    radiusY: float = 0
    rotation: float = 0
    points: list[tuple[float, float]] = []
    format: str = ""
    original_width: float = 0
    original_height: float = 0


class _Result(Lenient):
    id: str | None = None
    value: dict[str, Any] = {}
    original_width: float = 0
    original_height: float = 0


class _Annotation(Lenient):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(Lenient):
    model_config = ConfigDict(extra="allow")

    data: dict[str, Any] | None = None
    annotations: list[_Annotation] = Field(
        [], validation_alias=AliasChoices("annotations", "completions")
    )


def is_label_studio(text: str) -> bool:
    return text.lstrip().startswith("[") and (
        '"annotation_id"' in text or ('"data"' in text and '"result"' in text)
    )


def read_label_studio(text: str) -> list[AnnotatedFrame]:
    """A frame for each person's annotation. A model's predictions are not labels."""
    frames = []
    for task in parsed(TypeAdapter(list[_Task]), text):
        flat = task.model_extra or {}
        name = _image_name(task.data or flat)
        done = [one for one in task.annotations if not one.was_cancelled]
        done = [one for one in done if one.ground_truth] or done
        if task.data is None and flat.get("annotation_id"):
            frames.append(_frame(name, _flat_regions(flat)))
        else:
            found = [_frame(name, _regions(annotation)) for annotation in done]
            frames += found or [AnnotatedFrame(name, is_done=False)]
    return frames


def _image_name(data: dict[str, Any]) -> str:
    texts = (text for text in (data.get("image"), *data.values()) if isinstance(text, str))
    return next((text for text in texts if is_image(without_url(text))), "")


def _regions(annotation: _Annotation) -> Iterable[dict[str, Any]]:
    """A shape and its label may be two results with one id."""
    regions: defaultdict[str | int, dict[str, Any]] = defaultdict(dict)
    for number, result in enumerate(annotation.result):
        regions[result.id or number] |= result.model_dump(exclude={"value"}) | result.value
    return regions.values()


def _flat_regions(task: dict[str, Any]) -> Iterable[dict[str, Any]]:
    for key, value in task.items():
        if isinstance(value, str) and key in _CHOICES:
            yield {"choices": [value]}
        else:
            items = value if isinstance(value, list) else [value]
            yield from (item for item in items if isinstance(item, dict))


def _frame(name: str, regions: Iterable[dict[str, Any]]) -> AnnotatedFrame:
    frame = AnnotatedFrame(name, SHARES)
    try:
        for region in map(_Region.model_validate, regions):
            labels = region.labels + ["/".join(path) for path in region.taxonomy]
            if region.format == "rle":
                raise ValueError("brush masks are not read. Export it as COCO")
            if corners := [percent / 100 for percent in _corners(region)]:
                frame.marks += [Mark.around(label, corners) for label in labels or [""]]
            else:
                frame.tags += labels
    except ValidationError:
        frame.problem = "a region is not as Label Studio writes it"
    except ValueError as error:
        frame.problem = str(error)
    return frame


def _corners(region: _Region) -> list[float]:
    if region.x is None:
        return [number for point in region.points for number in point]
    x, y = region.x, region.y
    if not region.height:  # a key point or an ellipse, which is given by its centre
        return [x - region.radiusX, y - region.radiusY, x + region.radiusX, y + region.radiusY]
    # A box turns about its first corner, in pixels and not in percent.
    aspect = (region.original_width or 1) / (region.original_height or 1)
    turn, corners = radians(region.rotation), []
    for across, down in (
        (0, 0),
        (region.width, 0),
        (0, region.height),
        (region.width, region.height),
    ):
        corners.append(x + across * cos(turn) - down * sin(turn) / aspect)
        corners.append(y + across * sin(turn) * aspect + down * cos(turn))
    return corners
