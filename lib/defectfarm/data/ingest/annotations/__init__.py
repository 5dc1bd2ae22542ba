"""Boxes, polygons and tags from annotation tools, as labels and positions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from defectfarm.data.ingest import names
from defectfarm.data.ingest.annotations.coco import is_coco, read_coco
from defectfarm.data.ingest.annotations.frames import AnnotatedFrame
from defectfarm.data.ingest.annotations.label_studio import is_label_studio, read_label_studio
from defectfarm.data.ingest.annotations.lookup import ImageLookup
from defectfarm.data.ingest.annotations.xml import is_cvat, is_voc, read_cvat, read_voc
from defectfarm.data.ingest.annotations.yolo import CONFIGS, read_yolo
from defectfarm.data.ingest.text import read_text
from defectfarm.data.ingest.tree import Tree, examples
from defectfarm.errors import LimitError, UserError

SUFFIXES = (".json", ".xml", *CONFIGS)
WITHOUT_IMAGES = "annotations of images that are not here"
YOLO, VOC = "YOLO", "Pascal VOC"
_FORMATS: dict[str, tuple[str, Callable[[str], bool], Callable[[str], list[AnnotatedFrame]]]] = {
    "COCO": (".json", is_coco, read_coco),
    "Label Studio": (".json", is_label_studio, read_label_studio),
    "CVAT": (".xml", is_cvat, read_cvat),
    VOC: (".xml", is_voc, read_voc),
}
_SPLIT_LIST = re.compile(
    rf"(?:.*/)?(?:autosplit_)?({'|'.join(names.SPLIT_NAMES)})\.txt", re.IGNORECASE
)
_MOST_SEALED_LAST = ["", "train", "validation", "test"]

type Export = tuple[str, str, list[AnnotatedFrame]]
"""A format, the file that stands for it in messages, and its frames."""


def find_exports(tree: Tree, encoding: str | None, only: str | None = None) -> list[Export]:
    """Takes their files from the tree. With `only`, just that file's export is read."""
    lookup, exports, taken = ImageLookup(tree.images), [], []
    voc: list[AnnotatedFrame] = []
    for file in [only] if only else tree.others:
        for layout, frames in _read(tree.root, file, encoding):
            _locate(frames, file, lookup, is_sidecar=layout == VOC)
            if layout == VOC:
                voc += frames
            elif only or any(frame.image for frame in frames):
                exports.append((layout, file, _without_unseen(frames)))
            else:
                tree.passed_over[WITHOUT_IMAGES].append(file)
            taken.append(file)
    tree.take(taken)
    if voc and (only or any(frame.image for frame in voc)):
        exports.append((VOC, voc[0].file, voc))
    elif voc:
        tree.passed_over[WITHOUT_IMAGES] += [frame.file for frame in voc]
    if (not only or names.suffix(only) in CONFIGS) and (
        yolo := read_yolo(tree, lookup, encoding, only)
    ):
        tree.take([frame.file for frame in yolo])
        for frame in yolo:
            _locate([frame], frame.file, lookup, is_sidecar=True)
        exports.append((YOLO, yolo[0].file, yolo))
    listed = _listed_splits(tree, lookup, encoding) if exports else {}
    for _, _, frames in exports:
        _refuse_second_opinions(frames)
        for frame in frames:
            frame.split = listed.get(frame.image, frame.split)
    return exports


def _read(
    root: Path, file: str, encoding: str | None
) -> Iterator[tuple[str, list[AnnotatedFrame]]]:
    """Nothing for a file in another format."""
    formats = {name: one for name, one in _FORMATS.items() if one[0] == names.suffix(file)}
    if not formats:
        return
    try:
        text, undecoded = read_text(root / file, encoding), None
    except LimitError:
        raise
    except UserError as error:  # its encoding matters only if it is one of ours
        text, undecoded = read_text(root / file, "latin-1"), error
    for layout, (_, is_ours, read) in formats.items():
        if is_ours(text):
            if undecoded:
                raise undecoded
            try:
                yield layout, read(text)
            except UserError as error:
                raise UserError(f"{root / file} cannot be read as {layout}: {error}.") from error
            return


def _locate(frames: list[AnnotatedFrame], file: str, lookup: ImageLookup, is_sidecar: bool) -> None:
    """A file's own name outranks the one inside it, which renaming leaves behind."""
    of_file = (
        names.split_of_path(names.folder_of(file)) if is_sidecar else names.split_of_listing(file)
    )
    for frame in frames:
        split = frame.split or of_file
        found = lookup.of_sidecar(file) if is_sidecar else []
        if len(found) != 1 and frame.name:
            found = lookup.named(frame.name, file, split) or found
        frame.file, frame.image = file, found[0] if len(found) == 1 else ""
        frame.split = split or names.split_of_path(names.folder_of(frame.image))
        if len(found) > 1:
            frame.problem = f"its image could be any of {examples(found[:6])}"
        elif not found:
            frame.problem = frame.problem or "its image is not in the folder"


def _without_unseen(frames: list[AnnotatedFrame]) -> list[AnnotatedFrame]:
    """In an export with no shape at all, nobody has said that a frame is free of defects."""
    if not any(frame.marks for frame in frames):
        for frame in frames:
            frame.is_done = False
    return frames


def _refuse_second_opinions(frames: list[AnnotatedFrame]) -> None:
    """Of two annotations of one image that agree in their labels, the later one stands."""
    by_image = defaultdict(list)
    for frame in frames:
        by_image[frame.image].append(frame)
    repeats = set[int]()
    for same in (same for image, same in by_image.items() if image and len(same) > 1):
        opinions = {(f.name, *sorted(f.tags), *sorted(m.label for m in f.marks)) for f in same}
        if len(opinions) == 1:
            repeats.update(map(id, same[:-1]))
        for frame in same if len(opinions) > 1 else ():
            frame.problem = f"{frame.image} has {len(same)} annotations, which differ"
    frames[:] = [frame for frame in frames if id(frame) not in repeats]


def _listed_splits(tree: Tree, lookup: ImageLookup, encoding: str | None) -> dict[str, str]:
    """From files such as `val.txt`, which have an image's path or its stem on each line."""
    splits, twice, taken = dict[str, str](), [], []
    for file in tree.others:
        if not (named := _SPLIT_LIST.fullmatch(file)):
            continue
        split, lines = names.SPLIT_NAMES[named[1].lower()], read_text(tree.root / file, encoding)
        for line in filter(None, map(str.strip, lines.splitlines())):
            is_path = names.is_image(line)
            found = lookup.named(line, file, split) if is_path else lookup.with_stem(line)
            for image in found if len(found) == 1 else ():
                twice += [image] * (splits.get(image, split) != split)
                splits[image] = max(split, splits.get(image, ""), key=_MOST_SEALED_LAST.index)
        taken.append(file)
    if twice:
        tree.notes.append(f"two splits list {examples(twice)}; test or validation keeps each")
    tree.take(taken)
    return splits
