"""A KLARF file as a source's rows: which file and page holds each defect's image."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa

from defectfarm.data import images
from defectfarm.data.defects import view_column
from defectfarm.data.frames import page_count
from defectfarm.data.ingest.klarf.headers import WaferFacts
from defectfarm.data.ingest.klarf.records import ImageEntry, Klarf
from defectfarm.data.ingest.klarf.tokens import Indices
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.wording import counted

FIRST = "1"
_EDGE = 1.01
"""In radii. A defect on the bevel may be measured a little outside the wafer."""
_STACKS = (".tif", ".tiff")
_SINGLE = images.SUFFIXES - set(_STACKS)


def shared_views(klarf: Klarf) -> dict[str, str]:
    """The further images by view name, if every defect that has images has the same ones."""
    lists = list(klarf.pictures().values())
    kinds = {tuple(entry.kind.casefold() for entry in listed) for listed in lists}
    if len(kinds) != 1:
        return {}
    [labels] = kinds
    is_named = len({MAIN_VIEW, *labels[1:]}) == len(set(labels)) == len(labels) and all(
        label[:1].isalpha() for label in labels
    )
    for entry in lists[0][1:] if is_named else ():
        klarf.tokens.used(entry.kind)
    names = labels[1:] if is_named else map(str, range(2, len(labels) + 1))
    return {name: name for name in names}


def list_defects(klarf: Klarf, path: Path, choices: Mapping[str, str]) -> pd.DataFrame:
    """`choices` has each view's place in a defect's image list, from 1, or its image's label.

    Each row also has its wafer's `step`, `tool` and `time`, and its `geometry` as JSON.
    """
    table, entries = klarf.defects(), klarf.pictures()
    users = Counter(file for listed in entries.values() for file in {p.file for p in listed})
    beside = {file.name.casefold(): file for file in sorted(path.parent.iterdir())}

    @cache
    def locate(name: str) -> Path:
        return _locate(klarf, path, klarf.tokens.used(name), beside, is_only=len(users) == 1)

    def place(listed: list[ImageEntry], choice: str) -> tuple[str, str, str, str]:
        if (entry := _chosen(listed, choice)) is None:
            for other in listed if not choice.isdecimal() else ():
                klarf.tokens.used(other.kind)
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
            f"several images are listed for {counted(unread, 'defect')}, of which "
            f"{', '.join(choices.values())} "
            f"{'are' if len(choices) > 1 else 'is'} read: --image chooses, and can be repeated"
        )
    if shared := int(table[table.path != ""].duplicated(["path", "page"]).sum()):
        klarf.notes.append(f"an earlier defect's image is named by {counted(shared, 'defect')}")
    facts = klarf.wafer_facts()
    owner = np.repeat(np.arange(len(facts)), [wafer.defects for wafer in klarf.wafers])
    _note_geometry(klarf, table, owner)
    _note_headers(klarf, facts)
    of_wafers = {
        "step": [wafer["step"] for wafer in facts],
        "tool": [wafer["tool"] for wafer in facts],
        "time": [wafer["time"] for wafer in facts],
        "geometry": [json.dumps(wafer["geometry"], separators=(",", ":")) for wafer in facts],
    }
    schema = pa.schema([(name, pa.large_string()) for name in of_wafers])
    return table.join(pa.table(of_wafers, schema).take(owner).to_pandas())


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


def _note_geometry(klarf: Klarf, table: pd.DataFrame, owner: Indices) -> None:
    if any(np.nan_to_num(klarf.pair(wafer, "DieOrigin")).any() for wafer in klarf.wafers):
        klarf.notes.append("DieOrigin is not 0 0 and is not applied, so positions may be shifted")
    if unplaced := int(table.x.isna().sum()):
        klarf.notes.append(
            "a coordinate, DiePitch or SampleCenterLocation is missing for "
            + counted(unplaced, "defect")
        )
    diameters = np.array([wafer["geometry"]["diameter"] for wafer in klarf.wafer_facts()], float)
    if outside := int((np.hypot(table.x, table.y) > _EDGE * diameters[owner] / 2).sum()):
        klarf.notes.append(
            f"the file places {counted(outside, 'defect')} outside the wafer, so it may measure "
            "from another point"
        )


def _note_headers(klarf: Klarf, facts: list[WaferFacts]) -> None:
    """No public file shows how a turned or mirrored wafer's coordinates are meant."""
    notes, unapplied = [], "which is not applied: positions are as the file gives them"
    for wafer, found in zip(klarf.wafers, facts, strict=True):
        geometry = found["geometry"]
        if (side := geometry["notch"]) not in (None, "down"):
            notes.append(f"OrientationMarkLocation is {side}, {unapplied}")
        if (side := geometry["orientation"]) not in (None, "down"):
            notes.append(f"InspectionOrientation is {side}, {unapplied}")
        if geometry["mirrored"]:
            notes.append(f"CoordinatesMirrored is yes, {unapplied}")
        if "samplesize" in wafer.header and geometry["diameter"] is None:
            notes.append("SampleSize is not a round wafer's, so the diameter is not known")
        for name in (*wafer.header.get("stepid", ()), *wafer.header.get("inspectionstationid", ())):
            if (text := klarf.tokens.text(name)) in klarf.tokens.undecoded:
                notes.append(f"the step or tool {klarf.tokens.not_decoded(text)}")
    klarf.notes += dict.fromkeys(notes)
