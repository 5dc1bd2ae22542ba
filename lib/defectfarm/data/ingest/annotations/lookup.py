"""Finds the image that an annotation means, though tools write its path in many ways."""

import posixpath
from collections import defaultdict
from functools import cache, cached_property

from defectfarm.data.ingest import names
from defectfarm.data.ingest.paths import ends


class ImageLookup:
    """Each method returns every image that fits. More than one is the caller's to refuse."""

    def __init__(self, images: list[str]) -> None:
        self._images = images
        self._place = cache(_place)

    def beside(self, file: str, split: str = "") -> list[str]:
        """Those with the file's stem and place, as `images/val/1.png` for `labels/val/1.txt`."""
        own, folders = self._place(names.folder_of(file))
        stem = names.stem(file).casefold()
        stem = names.stem(stem) if names.is_image(stem) else stem  # as in 1.png.txt
        return self._by_place.get((own or split, folders, stem), [])

    def of_sidecar(self, file: str) -> list[str]:
        """Of a file that describes one image, and is named after it."""
        return self.beside(file) or self.with_stem(names.stem(file))

    def with_stem(self, stem: str) -> list[str]:
        return self._by_stem.get(stem.casefold(), [])

    def named(self, name: str, file: str, split: str = "") -> list[str]:
        """Those whose path shares the longest end with `name`, which `file` gives."""
        written = posixpath.normpath(posixpath.join(names.folder_of(file), name.replace("\\", "/")))
        if written in self._all:
            return [written]
        for end in ends(name):
            if found := self._by_end.get(end.casefold()):
                near = self.beside(posixpath.join(names.folder_of(file), end), split)
                near = [image for image in near if names.suffix(image) == names.suffix(end)]
                return found if len(found) == 1 else near or found
        return []

    @cached_property
    def _all(self) -> set[str]:
        return set(self._images)

    @cached_property
    def _by_place(self) -> dict[tuple[str, str, str], list[str]]:
        found = defaultdict(list)
        for image in self._images:
            found[*self._place(names.folder_of(image)), names.stem(image).casefold()].append(image)
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for image in self._images:
            found[names.stem(image).casefold()].append(image)
        return found

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for image in self._images:
            parts = image.casefold().split("/")
            for start in range(len(parts)):
                found["/".join(parts[start:])].append(image)
        return found


def _place(folder: str) -> tuple[str, str]:
    """A folder's split, and the parts of its path that images and annotations have in common."""
    tests = (names.split_of_folder, names.is_container, names.holds_annotations)
    parts = [part for part in folder.split("/") if not any(test(part) for test in tests)]
    return names.split_of_path(folder), "/".join(filter(None, parts)).casefold()
