"""Pascal VOC, with an XML file for each image, and CVAT for images, with one for all."""

import re
from contextlib import suppress
from xml.etree.ElementTree import Element, ParseError, fromstring

from defectfarm.data.ingest.annotations.frames import AnnotatedFrame, Mark
from defectfarm.data.ingest.names import split_of_folder
from defectfarm.errors import UserError

_HEAD = 2000


def is_voc(text: str) -> bool:
    return bool(re.search(r"<annotation[\s>/]", text[:_HEAD]))


def is_cvat(text: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", text[:_HEAD]))


def read_voc(text: str) -> list[AnnotatedFrame]:
    try:
        root = _root(text)
    except UserError as error:  # it concerns only this image
        return [AnnotatedFrame("", problem=str(error))]
    frame = AnnotatedFrame(root.findtext("filename", "").strip())
    with suppress(ValueError):
        frame.size = float(root.findtext("size/width", "")), float(root.findtext("size/height", ""))
    try:
        for shape in root.iter("object"):
            label = shape.findtext("name", "").strip()
            if (box := shape.find("bndbox")) is None:
                raise ValueError("it has no bndbox")
            corners = [float(box.findtext(side, "")) for side in ("xmin", "ymin", "xmax", "ymax")]
            frame.marks.append(Mark.around(label, corners))
    except ValueError as error:
        frame.problem = f"an object cannot be read: {error}"
    return [frame]


def read_cvat(text: str) -> list[AnnotatedFrame]:
    root = _root(text)
    if root.find("track") is not None:
        raise UserError("it has video tracks. Export it as 'CVAT for images'")
    return [_cvat_frame(image) for image in root.findall("image")]


def _cvat_frame(image: Element) -> AnnotatedFrame:
    frame = AnnotatedFrame(image.get("name", ""), split=split_of_folder(image.get("subset", "")))
    try:
        frame.size = float(image.get("width", 0)), float(image.get("height", 0))
        for shape in image:
            label = shape.get("label", "")
            if shape.tag == "tag":
                frame.tags.append(label)
            else:
                frame.marks += [Mark.around(label, corners) for corners in _outlines(shape)]
    except ValueError as error:
        frame.problem = f"a shape cannot be read: {error}"
    return frame


def _outlines(shape: Element) -> list[list[float]]:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.get(key, "")) for key in keys]

    match shape.tag:
        case "box":  # it turns about its centre
            return [numbers("xtl", "ytl", "xbr", "ybr")]
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return [[x - across, y - down, x + across, y + down]]
        case "mask":
            x, y, width, height = numbers("left", "top", "width", "height")
            return [[x, y, x + width, y + height]]
        case "polygon" | "polyline" | "points":
            points = [[*map(float, p.split(","))] for p in shape.get("points", "").split(";")]
            return points if shape.tag == "points" else [[n for point in points for n in point]]
    raise ValueError(f"a {shape.tag} is not read")


def _root(text: str) -> Element:
    if "<!ENTITY" in text:
        raise UserError("it defines XML entities, which can expand without limit")
    try:
        return fromstring(text.lstrip())
    except (ParseError, ValueError) as error:
        raise UserError(f"the XML is damaged ({error})") from error
