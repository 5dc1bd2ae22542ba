"""COCO: one JSON file of images, categories and annotations."""

from itertools import chain
from typing import Any

from pydantic import TypeAdapter

from defectfarm.data.ingest.annotations.frames import AnnotatedFrame, Lenient, Mark, parsed
from defectfarm.errors import UserError


class _Image(Lenient):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(Lenient):
    id: str
    name: str


class _Annotation(Lenient):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float] | tuple[()] | None = None
    segmentation: list[list[float]] | dict[str, Any] | None = None


class _File(Lenient):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def is_coco(text: str) -> bool:
    return all(f'"{key}"' in text for key in ("images", "file_name", "categories"))


def read_coco(text: str) -> list[AnnotatedFrame]:
    file = parsed(TypeAdapter(_File), text)
    labels = {category.id: category.name for category in file.categories}
    frames = {
        image.id: AnnotatedFrame(image.file_name, (image.width or 0, image.height or 0))
        for image in file.images
    }
    if len(frames) < len(file.images) or len(labels) < len(file.categories):
        raise UserError("two images or two categories have the same id")
    for annotation in file.annotations:
        if (frame := frames.get(annotation.image_id)) is None:
            raise UserError(f"an annotation names the image {annotation.image_id}, which it lacks")
        try:
            _add(frame, labels[annotation.category_id], annotation)
        except KeyError:
            frame.problem = f"the category {annotation.category_id} has no name"
        except ValueError as error:
            frame.problem = str(error)
    return list(frames.values())


def _add(frame: AnnotatedFrame, label: str, annotation: _Annotation) -> None:
    if annotation.bbox and any(annotation.bbox):
        x, y, width, height = annotation.bbox
        frame.marks.append(Mark.around(label, [x, y, x + width, y + height]))
    elif isinstance(annotation.segmentation, dict):
        raise ValueError("a mask has no bbox")
    elif annotation.segmentation:
        frame.marks.append(Mark.around(label, list(chain(*annotation.segmentation))))
    else:
        frame.tags.append(label)
