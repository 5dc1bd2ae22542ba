"""Finds the files that a source names, also where it names them by another machine's paths."""

import os
from pathlib import Path, PurePosixPath

import pandas as pd


def resolved(names: pd.Series, folder: Path) -> pd.Series:
    """A Windows path such as C:/lots/7/a.png is looked for by its longest end under `folder`."""
    inside = f"{folder}/" + names.str.replace(r"^(\./)+", "", regex=True)
    paths = inside.mask(names.str.startswith("/"), names)
    for row, name in names[names.str.match("[A-Za-z]:/|//")].items():
        parts = name.split("/")
        ends = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)))
        paths[row] = str(next(filter(os.path.isfile, [name, *ends]), name))
    return paths


def ambiguities(names: pd.Series, paths: pd.Series) -> pd.Series:
    """If paths from two folders lead to one file, nobody knows whose images that folder holds.

    Returns that cause for every row from those folders, and a blank for the others.
    """
    shared = pd.DataFrame({"name": names, "path": paths})[paths != ""].drop_duplicates()
    causes = {}
    for path, listed in shared[shared.path.duplicated(keep=False)].groupby("path").name:
        written = {str(PurePosixPath(name)).casefold(): name for name in listed}
        moved = [name for key, name in written.items() if not path.casefold().endswith(key)]
        for name in moved if len(moved) > 1 else ():
            causes[_folders(name, path)] = (
                f"{moved[0]} and {moved[1]} both lead to {path}, so it is not known which of "
                "those folders this is: keep each one's images in a folder of its own"
            )
    if not causes:
        return pd.Series("", names.index)
    folders = map(_folders, names.tolist(), paths.tolist())
    return pd.Series([causes.get(pair, "") for pair in folders], names.index, dtype=str)


def _folders(name: str, path: str) -> tuple[str, str]:
    """The folder in which an image was listed, and the one in which it was found."""
    return name.rpartition("/")[0].casefold(), path.rpartition("/")[0]
