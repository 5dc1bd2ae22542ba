"""A KLARF file as a source's rows: which file and page holds each defect's image."""

import os
from collections import Counter
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from defectfarm.data import images
from defectfarm.data.frames import page_count
from defectfarm.data.klarf.records import Klarf, Picture

FIRST = "1"
_STACKS = (".tif", ".tiff")
_SINGLE = images.SUFFIXES - set(_STACKS)


def list_defects(klarf: Klarf, path: Path, choice: str) -> pd.DataFrame:
    """`choice` is a place in each defect's image list, from 1, or an image's label."""
    table, pictures = klarf.defects(), klarf.pictures()
    users = Counter(file for listed in pictures.values() for file in {p.file for p in listed})
    beside = {file.name.casefold(): file for file in sorted(path.parent.iterdir())}

    @cache
    def locate(name: str) -> Path:
        return _locate(klarf, path, name, beside, is_only=len(users) == 1)

    found = {}
    for row, listed in pictures.items():
        if (picture := _chosen(listed, choice)) is None:
            found[row] = ("", "", "", f"none of the defect's {len(listed)} images is {choice!r}")
        elif not picture.file or picture.number < 1:
            found[row] = ("", "", "", "the file does not say where the defect's image is")
        else:
            file = locate(picture.file)
            page = _page(file, picture, listed if users[picture.file] == 1 else [])
            found[row] = (picture.file.replace("\\", "/"), str(file), page, "")
    if several := sum(len(listed) > 1 for listed in pictures.values()):
        klarf.notes.append(
            f"{several} defects have several images: {choice!r} is read, or give --image"
        )
    places = [(path, page) for _, path, page, _ in found.values() if path]
    if shared := len(places) - len(set(places)):
        klarf.notes.append(f"{shared} defects name the same image as an earlier one")
    _note_geometry(klarf, table)
    columns = ["image", "path", "page", "problem"]
    where = pd.DataFrame(list(found.values()), list(found), columns, dtype=str)
    return table.join(where.reindex(table.index, fill_value=""))


def _chosen(listed: list[Picture], choice: str) -> Picture | None:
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


def _page(file: Path, picture: Picture, own: list[Picture]) -> str:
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
