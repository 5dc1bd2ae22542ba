"""A folder as a source: its files, and the splits and classes that its subfolders name."""

import os
import re
from pathlib import Path

import pandas as pd

from defectfarm.data import images
from defectfarm.errors import UserError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in images.SUFFIXES


def walk(root: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    names, visited = [], set()
    for parent, folders, files in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # a link that leads in a circle
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
        names += [prefix + name for name in sorted(files) if not name.startswith(".")]
    for name in filter(re.compile("[\ud800-\udfff]").search, names):
        raise UserError(f"{root} holds a file whose name is not UTF-8 text: {name!r}. Rename it.")
    return names


def by_folders(names: list[str]) -> pd.DataFrame:
    """Reads `[split/][class/]image`. Folders inside a class folder belong to that class."""
    rows = [name.split("/") for name in names]
    has_splits = all(len(parts) > 1 and parts[0].lower() in SPLIT_NAMES for parts in rows)
    return pd.DataFrame(
        {
            "image": names,
            "split": [parts[0] if has_splits else "" for parts in rows],
            "label": [parts[has_splits] if len(parts) > 1 + has_splits else "" for parts in rows],
        },
        dtype=str,
    )
