"""Decides how a folder says what its images are, and accounts for each of its files."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from defectfarm.data.ingest import names, paths
from defectfarm.data.ingest.annotations import find_exports
from defectfarm.data.ingest.annotations.rows import as_rows
from defectfarm.data.ingest.folders.classes import by_folders
from defectfarm.data.ingest.folders.companions import pass_over_companions
from defectfarm.data.ingest.klarf import is_klarf
from defectfarm.data.ingest.listings import klarf_rows, located, manifest_rows
from defectfarm.data.ingest.source import Source
from defectfarm.data.ingest.tree import HIDDEN, AmbiguousError, Tree, examples, printable, walk
from defectfarm.errors import UserError

NOT_IMAGES = "files that are not images"
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")
_OTHER_IMAGES = (
    *(".gif", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".j2k", ".psd", ".exr", ".tga"),
    *(".dm3", ".dm4", ".dcm", ".czi", ".nd2", ".raw", ".npy"),
)
_OF_OUR_PREDICTIONS = ["meta.confidence", "meta.review"]


class _Listing(NamedTuple):
    layout: str
    name: str
    rows: pd.DataFrame


def read_folder(root: Path, source: Source) -> pd.DataFrame:
    tree = walk(root)
    unnamed = _with_unreadable_names(tree)
    pass_over_companions(tree)
    try:
        rows = _read(tree, source)
    except AmbiguousError:
        if not source.to_predict:
            raise
        rows = _image_rows(tree, pd.DataFrame({"image": tree.images}, dtype=str))
    if rows.empty and unnamed.empty:
        raise UserError(f"{root} holds no images{_in_brief(tree)}.")
    _account(tree, rows, source)
    return pd.concat([rows, unnamed]) if len(unnamed) else rows


def read_export(file: Path, source: Source) -> pd.DataFrame:
    """Its images are under its own folder, or beside that if it is one for annotations."""
    root = file.parent
    if names.holds_annotations(root.absolute().name):
        root = root.parent if root.name else Path("..")
    tree = walk(root)
    _with_unreadable_names(tree)
    pass_over_companions(tree)
    own = file.resolve().parent.relative_to(root.resolve()) / file.name
    listings = list(_of_exports(tree, source, own.as_posix()))
    if not listings:
        raise UserError(
            f"{file} is not an export of COCO, Label Studio, CVAT or Pascal VOC, nor the .yaml "
            "file of YOLO labels that lie beside it."
        )
    source.layouts.append(listings[0].layout)
    source.notes += tree.notes
    return _without_a_lone_split(listings[0].rows)


def _read(tree: Tree, source: Source) -> pd.DataFrame:
    listings = [*_of_exports(tree, source), *_of_klarfs(tree, source), *_of_manifests(tree, source)]
    if not listings:
        rows = pd.DataFrame({"image": tree.images}, dtype=str)
        rows = rows if source.to_predict or rows.empty else by_folders(tree)
        source.layouts.append(_name_of_layout(rows))
        _check_unread_files(tree, rows, source)
        return _image_rows(tree, rows)
    _refuse_overlaps(tree, listings)
    rows = _without_a_lone_split(pd.concat([one.rows for one in listings], ignore_index=True))
    listed = _names_in(tree, rows)
    unlisted = [name for name in tree.images if name not in listed]
    _check_against_folders(tree, listings[0], rows, unlisted)
    source.layouts += [one.layout for one in listings]
    if source.to_predict and not source.klarfs and not any(c.startswith("image.") for c in rows):
        return pd.concat([rows, _image_rows(tree, pd.DataFrame({"image": unlisted}, dtype=str))])
    tree.pass_over(unlisted, "images that no annotation, manifest or KLARF file lists")
    return rows


def _of_exports(tree: Tree, source: Source, only: str | None = None) -> Iterator[_Listing]:
    exports = find_exports(tree, source.encoding, only)
    has_marks = any(frame.marks for _, _, frames in exports for frame in frames)
    for layout, name, frames in exports:
        # A frame with no position cannot join a pool of crops.
        frames = [f for f in frames if not has_marks or f.is_done or f.tags or f.problem]
        if frames:
            rows = as_rows(frames, tree)
            yield _Listing(layout, name, located(rows, str(tree.root / name), tree.root))


def _of_klarfs(tree: Tree, source: Source) -> Iterator[_Listing]:
    files = [n for n in tree.others if (tree.root / n).is_file() and is_klarf(tree.root / n)]
    if files:
        tree.take(files)
        tables = [klarf_rows(tree.root / name, source) for name in files]
        yield _Listing("KLARF", files[0], pd.concat(tables))


def _of_manifests(tree: Tree, source: Source) -> Iterator[_Listing]:
    """A table is a manifest if it lists images that exist. Our own predictions are not labels."""
    for name in [name for name in tree.others if names.suffix(name) in _TABLES]:
        trial = replace(source, notes=[])
        with suppress(UserError):
            rows = manifest_rows(tree.root / name, trial)
            if set(_OF_OUR_PREDICTIONS) <= set(rows):
                tree.pass_over([name], "tables of a model's predictions")
            elif paths.any_exists(rows.path):
                tree.take([name])
                source.notes += trial.notes
                yield _Listing("manifest", name, _with_splits(rows, name, tree))


def _with_splits(rows: pd.DataFrame, manifest: str, tree: Tree) -> pd.DataFrame:
    """A manifest with no such column takes them from its own name or from its images' folders."""
    if "split" in rows:
        return rows
    folders = rows.path.str.removeprefix(f"{tree.root}/").map(names.folder_of)
    return rows.assign(split=names.split_of_listing(manifest) or folders.map(names.split_of_path))


def _without_a_lone_split(rows: pd.DataFrame) -> pd.DataFrame:
    """Tools call everything `train` unless they are told otherwise."""
    is_all_train = "split" in rows and (rows.split == "train").all()
    return rows.assign(split="") if is_all_train else rows


def _names_in(tree: Tree, rows: pd.DataFrame) -> set[str]:
    """The files of every view, as the tree names them."""
    columns = [column for column in rows if column.partition(".")[0] == "path"]
    found = (paths.under(rows[column].dropna().drop_duplicates(), tree.root) for column in columns)
    return {name for some in found for name in some.tolist()}


def _refuse_overlaps(tree: Tree, listings: list[_Listing]) -> None:
    owners: dict[str, str] = {}
    for listing in listings if len(listings) > 1 else ():
        for image in _names_in(tree, listing.rows[["path"]]) - {""}:
            if (other := owners.setdefault(image, listing.name)) != listing.name:
                raise tree.ambiguous(
                    f"{other} and {listing.name} both list {image}. Import the file to go by, "
                    "which for YOLO is its .yaml file, or remove the other"
                )


def _check_against_folders(
    tree: Tree, listing: _Listing, rows: pd.DataFrame, unlisted: list[str]
) -> None:
    """A list that lies among class folders may be a stray, or out of date."""
    try:
        found = by_folders(Tree(tree.root, tree.images))
    except AmbiguousError:
        return
    by_folder = found[found.label != ""].set_index("image").label.str.casefold()
    if by_folder.nunique() < 2 or listing.layout == "KLARF":
        return
    given = rows.reindex(columns=["label"]).label.fillna("").astype(str).str.casefold()
    folders = paths.under(rows.path, tree.root).map(by_folder)
    differs = folders.isin(set(given)) & (folders != given) & (listing.layout == "manifest")
    if by_folder.index.isin(unlisted).mean() > 0.5:
        cause = "lists less than half of their images"
    elif (given == "").all():
        cause = "gives no labels"
    elif differs.any():
        cause = f"gives {rows.image[differs].iloc[0]} another label"
    else:
        return
    raise tree.ambiguous(
        f"it has class folders, and {listing.name} {cause}. Import that file, or move it away to "
        "go by the folders"
    )


def _check_unread_files(tree: Tree, rows: pd.DataFrame, source: Source) -> None:
    """The labels may be in files that we cannot read."""
    if source.to_predict or rows.empty:
        return
    stems = set(map(names.stem, tree.images)) if tree.others else set()
    if beside := [name for name in tree.others if names.stem(name) in stems]:
        tree.notes.append(
            f"these are named after images, but are no known annotations: {examples(beside)}"
        )
    for name in (name for name in tree.others if names.suffix(name) in _TABLES):
        try:
            manifest_rows(tree.root / name, replace(source, notes=[]))
            cause = "None of its images exists."
        except UserError as error:
            cause = str(error)
        if len(set(rows.label.unique()) - {""}) < 2 and _mentions(tree.root / name, stems):
            raise tree.ambiguous(
                f"its folders give no classes, and {name} names its images but is no manifest. "
                f"{cause} To import the images alone, move it away"
            )
        tree.notes.append(f"{name} is not read as a manifest. {cause}")


def _mentions(table: Path, stems: set[str]) -> bool:
    with table.open("rb") as file:
        words = file.read(2**16).decode("latin-1").translate(str.maketrans(',;"\\', "   /")).split()
    return any(names.is_image(word) and names.stem(word) in stems for word in words)


def _name_of_layout(rows: pd.DataFrame) -> str:
    kinds = {"split": "split", "label": "class"}
    found = [
        kind for column, kind in kinds.items() if column in rows and (rows[column] != "").any()
    ]
    return f"{' and '.join(found)} folders" if found else "images"


def _image_rows(tree: Tree, rows: pd.DataFrame) -> pd.DataFrame:
    places = f"{tree.root}/" + rows.image
    return rows.assign(origin=places, path=places, file=str(tree.root))


def _with_unreadable_names(tree: Tree) -> pd.DataFrame:
    """A bad row for each image whose name cannot be stored. For other files it does not matter."""
    bad = [name for name in tree.images if not name.isascii() and printable(name) != name]
    tree.take(bad)
    others = [name for name in tree.others if not name.isascii() and printable(name) != name]
    tree.pass_over(others, "other files whose names are not UTF-8")
    rows = _image_rows(tree, pd.DataFrame({"image": map(printable, bad)}, dtype=str))
    return rows.assign(problem="its name is not UTF-8 text: rename it")


def _account(tree: Tree, rows: pd.DataFrame, source: Source) -> None:
    unread = [name for name in tree.others if names.suffix(name) in _OTHER_IMAGES]
    tree.pass_over(unread, "images in a format that is not read")
    tree.pass_over(tree.others, NOT_IMAGES)
    # A manifest may well name a file that looks like a companion, such as a reference.
    used = _names_in(tree, rows) if any(tree.passed_over.values()) else set()
    source.notes += [printable(f"{tree.root}: {note}") for note in tree.notes]
    for reason, files in tree.passed_over.items():
        if files := [name for name in files if name not in used]:
            source.passed_over[reason] += len(files)
            if reason not in (HIDDEN, NOT_IMAGES):
                source.notes.append(
                    printable(f"{tree.root}: passed over {reason}: {examples(files)}")
                )


def _in_brief(tree: Tree) -> str:
    counts = Counter({reason: len(files) for reason, files in tree.passed_over.items()})
    counts.update(f"{names.suffix(name)} files" for name in tree.others if "." in name)
    return "".join(f"; {reason}: {count}" for reason, count in (+counts).most_common(5))
