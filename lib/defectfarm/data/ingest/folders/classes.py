"""Reads splits and classes from the names of the folders that images lie in."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from defectfarm.data.ingest import names
from defectfarm.data.ingest.folders.companions import masks_as_a_class
from defectfarm.data.ingest.tree import Tree, examples

OUTSIDE_SPLITS = "images outside the split folders"
_USE_A_MANIFEST = "or list the images in a manifest"
_FEW, _MANY = 5, 20

type Parts = tuple[str, ...]


class _Place(NamedTuple):
    """A folder's path, without the parts that cannot be a class."""

    above: Parts
    split: str
    below: Parts
    is_pool: bool


def by_folders(tree: Tree) -> pd.DataFrame:
    """`image`, `split` and `label` of the images that are used."""
    folders = list(map(names.folder_of, tree.images))
    counts = Counter(folders)
    places = {folder: _place(tree, folder) for folder in counts}
    paths = _class_paths(tree, places, counts)
    labels = _labels(tree, paths, counts)
    table = pd.DataFrame({"image": tree.images, "folder": folders}, dtype=str)
    is_used = table.folder.isin(list(paths))
    tree.pass_over(table.image[~is_used].tolist(), OUTSIDE_SPLITS)
    table = table[is_used].reset_index(drop=True)
    table["split"] = table.folder.map({folder: place.split for folder, place in places.items()})
    table["label"] = table.pop("folder").map(labels)
    _check(tree, table, places)
    return table.astype(str)


def _place(tree: Tree, folder: str) -> _Place:
    parts = folder.split("/") if folder else []
    splits = list(map(names.split_of_folder, parts))
    if len(named := set(splits) - {""}) > 1:
        raise tree.ambiguous(
            f"{folder} names two splits. Import the inner folder, {_USE_A_MANIFEST}"
        )
    split = named.pop() if named else ""
    at = splits.index(split) if split else 0

    def kept(some: list[str]) -> Parts:
        tests = (names.split_of_folder, names.is_container, names.is_batch)
        return tuple(part for part in some if not any(test(part) for test in tests))

    return _Place(kept(parts[:at]), split, kept(parts[at:]), any(map(names.is_pool, parts)))


def _class_paths(
    tree: Tree, places: Mapping[str, _Place], counts: Counter[str]
) -> dict[str, Parts]:
    """For each folder that is used, the parts that may name its class."""
    pools: dict[str, Parts] = {folder: () for folder, place in places.items() if place.is_pool}
    rest = {folder: place for folder, place in places.items() if not place.is_pool}
    inside = {folder: place for folder, place in rest.items() if place.split}
    if not inside:
        return pools | {folder: place.below for folder, place in rest.items()}
    roots = sorted({place.above for place in inside.values() if place.below})
    if len(roots) > 1:
        raise tree.ambiguous(
            f"{examples('/'.join(root) or '.' for root in roots)} each have splits and classes. "
            "Import one of them, or name several to pool their classes"
        )
    if roots:
        paths = {f: place.below for f, place in inside.items() if place.above == roots[0]}
    else:  # the classes hold the splits, if there are any classes
        has_classes = len({place.above for place in inside.values()}) > 1
        paths = {folder: place.above * has_classes for folder, place in inside.items()}
    classes = {(*roots[0], *path): path for path in paths.values() if path} if roots else {}
    paths |= {f: classes[p.below] for f, p in rest.items() if not p.split and p.below in classes}
    outside = sorted(rest.keys() - paths.keys())
    if outside and (
        (not any(paths.values()) and any(rest[folder].below for folder in outside))
        or _total(counts, outside) >= _total(counts, paths)
    ):
        raise tree.ambiguous(
            f"{next(iter(inside))} looks like a split, and {examples(f or '.' for f in outside)} "
            f"is in no split. Put every image in a split or in `unlabelled`, {_USE_A_MANIFEST}"
        )
    return pools | paths


def _total(counts: Counter[str], folders: Iterable[str]) -> int:
    return sum(counts[folder] for folder in folders)


def _labels(tree: Tree, paths: Mapping[str, Parts], counts: Counter[str]) -> dict[str, str]:
    """A nested class keeps its whole path, less the folders that wrap every class."""
    own, nested = Counter[Parts](), Counter[Parts]()
    for folder, path in paths.items():
        own[path] += counts[folder]
        nested.update({path[:depth]: counts[folder] for depth in range(1, len(path))})

    def settled(path: Parts) -> Parts:
        """A folder with both images and subfolders is a class only if most images are its own."""
        starts = (path[:depth] for depth in range(1, len(path) + 1))
        return next((start for start in starts if own[start] >= max(nested[start], 1)), ())

    classes = {folder: settled(path) for folder, path in paths.items()}
    if merged := [folder for folder, path in classes.items() if path and path != paths[folder]]:
        tree.notes.append(f"the images in {examples(merged)} have the class of the folder above")
    distinct = sorted(set(classes.values()) - {()})
    labelled = [folder for folder, path in classes.items() if path]
    if len(distinct) == 1 and all(names.is_container(f.rpartition("/")[2]) for f in labelled):
        return dict.fromkeys(paths, "")  # as in NAME/images, where NAME is the data set's
    levels = zip(*(path[:-1] for path in distinct), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    ends = Counter(path[-1] for path in distinct)
    if 2 * len(repeated := [path for path in distinct if ends[path[-1]] > 1]) > len(distinct):
        raise tree.ambiguous(
            f"in {examples('/'.join(path[shared:]) for path in repeated)}, the outer or the inner "
            f"folders could be the classes. For the inner ones, name the outer folders as sources, "
            + _USE_A_MANIFEST
        )
    return {folder: "/".join(path[shared:]) for folder, path in classes.items()}


def _check(tree: Tree, table: pd.DataFrame, places: Mapping[str, _Place]) -> None:
    classes, loose = defaultdict(list), []
    for name, label in zip(table.image.tolist(), table.label.tolist(), strict=True):
        if label:
            classes[label].append(name)
        elif not places[names.folder_of(name)].is_pool:
            loose.append(name)
    if label := masks_as_a_class(tree, classes):
        raise tree.ambiguous(
            f"{label} could be a class or hold masks. Rename it to `masks`, {_USE_A_MANIFEST}"
        )
    if len(classes) >= _MANY and _are_numbered(classes):
        raise tree.ambiguous(
            f"{examples(classes)} could be classes or numbered parts. Rename them to numbers alone "
            f"if they are classes, {_USE_A_MANIFEST}"
        )
    usual = np.median([len(images) for images in classes.values()] or [0])
    if few := [c for c, images in classes.items() if len(images) < min(usual, _FEW)]:
        tree.notes.append(f"these folders have few images, and count as classes: {examples(few)}")
    if classes and loose:
        tree.notes.append(f"these are in no class folder, so they have no label: {examples(loose)}")
    if pools := [folder for folder, place in places.items() if place.is_pool]:
        tree.notes.append(f"the images in {examples(pools)} are taken to have no label")
    if len(classes) == 1:
        tree.notes.append(f"there is only one class, named after the folder {next(iter(classes))}")
    elif nested := [label for label in classes if "/" in label]:
        tree.notes.append(f"nested folders are classes of their own: {examples(nested)}")
    parts = dict.fromkeys(part for folder in places for part in folder.split("/"))
    if batches := list(filter(names.is_batch, parts)):
        tree.notes.append(
            f"{examples(batches)} name lots or dates, not classes. A manifest's column `group` "
            "would keep each one's images in one split"
        )


def _are_numbered(labels: Iterable[str]) -> bool:
    """Whether they are one word with a number, and that word does not mean a class."""
    words = {re.sub(r"[\W\d_]", "", label).casefold() for label in labels}
    return len(words) == 1 and not re.search("^$|class|type|defect|bin|code|label|cat", words.pop())
