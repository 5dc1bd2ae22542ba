"""Refuses a folder in which two things could each say what its images are."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from defectfarm.data.ingest import names, paths
from defectfarm.data.ingest.folders.classes import by_folders
from defectfarm.data.ingest.folders.companions import without_own_word
from defectfarm.data.ingest.tree import AmbiguousError, Tree, examples

MANIFEST, KLARF = "manifest", "KLARF"
_SEPARATORS = str.maketrans(',;"\\', "   /")


class Listing(NamedTuple):
    """A manifest, an export of annotations, or all of a folder's KLARF files."""

    layout: str
    name: str
    rows: pd.DataFrame


def check_overlaps(tree: Tree, listings: Sequence[Listing]) -> None:
    owners: dict[str, str] = {}
    for listing in listings if len(listings) > 1 else ():
        for image in filter(None, paths.under(listing.rows.path, tree.root).unique()):
            if (other := owners.setdefault(image, listing.name)) != listing.name:
                raise tree.ambiguous(
                    f"{other} and {listing.name} both list {image}. Import the file to go by, "
                    "or remove the other"
                )


def check_against_folders(tree: Tree, listing: Listing, unlisted: list[str]) -> None:
    """A listing that lies among class folders may be a stray, or out of date."""
    try:
        found = by_folders(Tree(tree.root, tree.images))
    except AmbiguousError:
        return
    classes, rows = found[found.label != ""].set_index("image").label.str.casefold(), listing.rows
    if classes.nunique() < 2:
        return
    given = rows.get("label", pd.Series("", rows.index)).fillna("").str.casefold()
    of_folder = paths.under(rows.path, tree.root).map(classes)
    differs = of_folder.isin(set(given)) & (of_folder != given)
    if classes.index.isin(unlisted).mean() > 0.5 and listing.layout != KLARF:
        cause = "lists less than half of their images"
    elif listing.layout == KLARF and classes.index.isin(unlisted).all():
        cause = "lists none of their images"
    elif listing.layout == MANIFEST and (given == "").all():
        cause = "gives no labels"
    elif listing.layout == MANIFEST and differs.any():
        cause = f"gives {rows.image[differs].iloc[0]} another label"
    else:
        return
    raise tree.ambiguous(
        f"it has class folders, and {listing.name} {cause}. Import that file, or move it away to "
        "go by the folders"
    )


def check_unread_files(tree: Tree, labels: pd.Series, tables: Mapping[str, str]) -> None:
    """The labels may be in files that we cannot read. `tables` has why each is no manifest."""
    if not tree.others:
        return
    folders = {without_own_word(names.stem(name)): names.folder_of(name) for name in tree.images}
    beside = [name for name in tree.others if without_own_word(names.stem(name)) in folders]
    apart = [n for n in beside if names.folder_of(n) != folders[without_own_word(names.stem(n))]]
    if 2 * len(apart) > len(tree.images) and len(folders) == len(tree.images):
        raise tree.ambiguous(
            f"{examples(apart)} seem to be annotations, in a format that is not read. List the "
            "labels in a manifest, or move those files away to go by the folders"
        )
    if beside:
        tree.notes.append(f"these are named after images, and are not read: {examples(beside)}")
    for name, cause in tables.items():
        if len(set(labels.unique()) - {""}) < 2 and _mentions(tree.root / name, folders):
            raise tree.ambiguous(
                f"its folders give no classes, and {name} names its images but is no manifest. "
                f"{cause} To import the images alone, move it away"
            )
        tree.notes.append(f"{name} is not read as a manifest. {cause}")


def _mentions(table: Path, stems: Mapping[str, str]) -> bool:
    with table.open("rb") as file:
        words = file.read(2**16).decode("latin-1").translate(_SEPARATORS).split()
    return any(names.is_image(w) and without_own_word(names.stem(w)) in stems for w in words)
