"""Finds the images that go with another and are no defect themselves: masks and references."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from defectfarm.data.frames import read_frame
from defectfarm.data.ingest.names import folder_of, holds_masks, stem, suffix
from defectfarm.data.ingest.tree import PREVIEWS, Tree
from defectfarm.errors import UserError

MASKS = "masks"
REFERENCES = "reference images, which only a manifest's column image.reference pairs with defects"
_WORDS = {
    **dict.fromkeys(("mask", "masks", "gt", "groundtruth", "label", "seg", "segmentation"), MASKS),
    **dict.fromkeys(("ref", "reference", "temp", "template", "golden"), REFERENCES),
    **dict.fromkeys(("thumb", "thumbnail", "preview", "overlay"), PREVIEWS),
}
_ANY_WORD = "|".join(_WORDS)
_MARKED = re.compile(rf"(.+)[ ._-]({_ANY_WORD})(?:[_-]?\d+)?|({_ANY_WORD})[ ._-](.+)")
_HAS_A_WORD = re.compile(_ANY_WORD)
_OWN_WORD = re.compile(r"[ ._-](test|def|defect|image|img)$|^(test|def|defect|image|img)[ ._-]")
_SAMPLE = 8
_FEW_VALUES = 16
_FLAT = 0.9


def pass_over_companions(tree: Tree) -> None:
    """A name alone is not enough, as a fab may have a class called `mask`."""
    stems = {name: stem(name).casefold() for name in tree.images}
    found, suspects = defaultdict(list), defaultdict(list)
    plain = cache(lambda: {*stems.values(), *map(without_own_word, stems.values())})
    mask_folder = cache(_mask_folder)
    for name, text in stems.items():
        marked = _HAS_A_WORD.search(text) and _MARKED.fullmatch(text)
        reason = _WORDS[marked[2] or marked[3]] if marked else ""
        # A bare number after the word, as in mask_001, may only count the images of a class.
        if (
            marked
            and (marked[1] or not marked[4].isdigit())
            and (marked[1] or marked[4]) in plain()
        ):
            found[reason].append(name)
        elif group := mask_folder(folder_of(name)) or (reason == MASKS and reason):
            suspects[group].append(name)
    for names in suspects.values():
        found[MASKS] += _those_that(partial(is_mask, tree), names)
    for reason, names in found.items():
        tree.pass_over(names, reason)
    tree.pass_over(_masks_of_the_same_name(tree), MASKS)


def without_own_word(text: str) -> str:
    """`7` for `7_test`, the stem that an image shares with its companions."""
    return _OWN_WORD.sub("", text)


def _mask_folder(folder: str) -> str:
    parts = folder.split("/")
    return next(("/".join(parts[: n + 1]) for n, part in enumerate(parts) if holds_masks(part)), "")


def _masks_of_the_same_name(tree: Tree) -> list[str]:
    """Such as 1.png beside the photo 1.jpg."""
    counts = Counter(name.rpartition(".")[0] for name in tree.images)
    twins, by_suffix = defaultdict(list), defaultdict(list)
    for name in tree.images if len(counts) < len(tree.images) else ():
        if counts[key := name.rpartition(".")[0]] > 1:
            twins[key].append(name)
            by_suffix[suffix(name)].append(name)

    def is_mask_of_twin(name: str) -> bool:
        others = twins[name.rpartition(".")[0]]
        return is_mask(tree, name) and not all(is_mask(tree, other) for other in others)

    return [name for names in by_suffix.values() for name in _those_that(is_mask_of_twin, names)]


def masks_as_a_class(tree: Tree, classes: dict[str, list[str]]) -> str | None:
    """A class that has a flat picture for each photo of the others, under the same name."""
    everything = Counter(stem(name) for names in classes.values() for name in names)
    for label, names in classes.items():
        photos = (others[0] for other, others in classes.items() if other != label)
        if (
            len(classes) > 1
            and all(everything[stem(name)] > 1 for name in names)
            and all(is_mask(tree, name) for name in _sample(names))
            and not any(is_mask(tree, name) for name in photos)
        ):
            return label
    return None


def is_mask(tree: Tree, name: str) -> bool:
    """By its pixels, which take few values or lie in flat areas. A photo has noise."""
    try:
        frame = read_frame(str(tree.root / name)).frame
    except UserError:
        return False
    is_like_neighbour = (frame[:, 1:] == frame[:, :-1]).all(2)
    is_flat = is_like_neighbour.sum() >= _FLAT * is_like_neighbour.size
    return bool(is_flat or len(np.unique(frame)) <= _FEW_VALUES)


def _those_that(test: Callable[[str], bool], names: list[str]) -> list[str]:
    """Each is opened only if a sample of them is mixed."""
    answers = set(map(test, _sample(names)))
    return list(filter(test, names)) if len(answers) > 1 else names if True in answers else []


def _sample(names: Sequence[str]) -> Sequence[str]:
    return names[:: len(names) // _SAMPLE + 1]
