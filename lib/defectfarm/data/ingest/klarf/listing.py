"""A KLARF file as a source's rows: which file and page holds each defect's image."""

import os
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from defectfarm.data import images
from defectfarm.data.defects import view_column
from defectfarm.data.frames import page_count
from defectfarm.data.ingest.klarf.records import ImageEntry, Klarf
from defectfarm.data.preprocessing import MAIN_VIEW

FIRST = "1"
_STACKS = (".tif", ".tiff")
_SINGLE = images.SUFFIXES - set(_STACKS)


def shared_views(klarf: Klarf) -> dict[str, str]:
    """The further images by view name, if every defect that has images has the same ones."""
    kinds = {
        tuple(entry.kind.casefold() for entry in listed) for listed in klarf.pictures().values()
    }
    if len(kinds) != 1:
        return {}
    [labels] = kinds
    is_named = len({MAIN_VIEW, *labels[1:]}) == len(set(labels)) == len(labels) and all(
        label[:1].isalpha() for label in labels
    )
    names = labels[1:] if is_named else map(str, range(2, len(labels) + 1))
    return {name: name for name in names}


def list_defects(klarf: Klarf, path: Path, choices: Mapping[str, str]) -> pd.DataFrame:
    """`choices` has each view's place in a defect's image list, from 1, or its image's label."""
    table, entries = klarf.defects(), klarf.pictures()
    users = Counter(file for listed in entries.values() for file in {p.file for p in listed})
    beside = {file.name.casefold(): file for file in sorted(path.parent.iterdir())}

    @cache
    def locate(name: str) -> Path:
        return _locate(klarf, path, name, beside, is_only=len(users) == 1)

    def place(listed: list[ImageEntry], choice: str) -> tuple[str, str, str, str]:
        if (entry := _chosen(listed, choice)) is None:
            return "", "", "", f"none of the defect's {len(listed)} images is {choice!r}"
        if not entry.file or entry.number < 1:
            return "", "", "", "the file does not say where the defect's image is"
        file = locate(entry.file)
        page = _page(file, entry, listed if users[entry.file] == 1 else [])
        return entry.file.replace("\\", "/"), str(file), page, ""

    for view, choice in choices.items():
        found = [place(listed, choice) for listed in entries.values()]
        columns = [view_column(name, view) for name in ("image", "path", "page", "problem")]
        where = pd.DataFrame(found, list(entries), columns, dtype=str)
        table = table.join(where.reindex(table.index, fill_value=""))
    if unread := sum(len(listed) > len(choices) for listed in entries.values()):
        klarf.notes.append(
            f"{unread} defects have several images, of which {', '.join(choices.values())} "
            f"{'are' if len(choices) > 1 else 'is'} read: --image chooses, and can be repeated"
        )
    if shared := int(table[table.path != ""].duplicated(["path", "page"]).sum()):
        klarf.notes.append(f"{shared} defects name the same image as an earlier one")
    _note_geometry(klarf, table)
    return table


def _chosen(listed: list[ImageEntry], choice: str) -> ImageEntry | None:
    if choice.isdecimal():
        return listed[int(choice) - 1] if 1 <= int(choice) <= len(listed) else None
    return next((p for p in listed if p.kind.casefold() == choice.casefold()), None)


def _locate(klarf: Klarf, path: Path, name: str, beside: dict[str, Path], is_only: bool) -> Path:
    """Names often hold the tool's own folders, and a renamed pair still shares its stem."""
    named = PurePosixPath(name.replace("\\", "/"))
    if os.path.isfile(written := path.parent / named):  # noqa: PTH113, as a name may be too long
        return written
    if (file := beside.get(named.name.casefold())) and file != path:
        return file
    for stem in (path.stem, path.name) if is_only else ():
        for suffix in _STACKS:
            if file := beside.get((stem + suffix).casefold()):
                klarf.notes.append(f"{name} is not there, so the images come from {file.name}")
                return file
    return written


def _page(file: Path, picture: ImageEntry, own: list[ImageEntry]) -> str:
    """Numbers run on across the defects, even where each has a file of its own."""
    if file.suffix.lower() in _SINGLE:
        return ""
    numbers = sorted({other.number for other in own if other.file == picture.file})
    if numbers and numbers[0] > 1 and page_count(str(file)) == len(numbers):
        return str(numbers.index(picture.number) + 1)
    return str(picture.number)


def _note_geometry(klarf: Klarf, table: pd.DataFrame) -> None:
    if any(np.nan_to_num(klarf.pair(wafer, "DieOrigin")).any() for wafer in klarf.wafers):
        klarf.notes.append("DieOrigin is not 0 0 and is not applied, so positions may be shifted")
    if unplaced := int(table.x.isna().sum()):
        klarf.notes.append(
            f"{unplaced} defects lack a coordinate, DiePitch or SampleCenterLocation"
        )
