"""Finds the files that a source names, also where it names them by another machine's paths."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pandas as pd

_URL = r"[a-z][a-z0-9+]+://|/data/(?:local-files/\?d=|upload/)"
_UPLOAD_ID = re.compile("^[0-9a-f]{8}-")
"""Label Studio puts it before the name of each file that it is given."""
_SAMPLE = 50


def resolved(names: pd.Series, folder: Path) -> pd.Series:
    """A path such as C:/lots/7/a.png is looked for by its longest end under `folder`."""
    inside = f"{folder}/" + names.str.replace(r"^(\./)+", "", regex=True)
    is_absolute = names.str.startswith("/")
    paths = inside.mask(is_absolute, names)
    parents = names[is_absolute].str.replace("[^/]*$", "", regex=True)
    elsewhere = parents.isin([parent for parent in parents.unique() if not os.path.isdir(parent)])  # noqa: PTH112
    is_foreign = names.str.match(f"[A-Za-z]:/|//|{_URL}") | names.index.isin(
        parents.index[elsewhere]
    )
    found = {
        name: next(filter(os.path.isfile, [name, *(f"{folder}/{end}" for end in ends(name))]), name)
        for name in names[is_foreign].unique()
    }
    return paths.mask(is_foreign, names.map(found)) if found else paths


def without_url(name: str) -> str:
    """The path in an address."""
    if not re.match(_URL, name):
        return name
    return unquote(name.removeprefix("/data/local-files/?d=").partition("?")[0])


def ends(name: str) -> Iterator[str]:
    """Ever shorter ends of a path, down to the file's name."""
    parts = [p for p in without_url(name).replace("\\", "/").split("/") if p not in ("", ".", "..")]
    yield from ("/".join(parts[start:]) for start in range(len(parts)))
    if parts and _UPLOAD_ID.match(parts[-1]):
        yield _UPLOAD_ID.sub("", parts[-1])


def any_exists(paths: pd.Series) -> bool:
    """Of a sample, spread over them all."""
    return any(map(os.path.isfile, paths.iloc[:: len(paths) // _SAMPLE + 1].tolist()))


def under(paths: pd.Series, root: Path) -> pd.Series:
    """As paths from `root`, however they were spelt."""
    names = paths.str.removeprefix(f"{root}/")
    is_odd = names.str.contains(r"(?:^|/)\.{0,2}/")
    plain = {name: os.path.relpath(root / name, root) for name in names[is_odd].unique()}
    return names.mask(is_odd, names.map(plain)) if plain else names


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
