"""Decides how a folder says what its images are, and accounts for each of its files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from defectfarm.data.ingest import names, paths
from defectfarm.data.ingest.annotations import find_exports
from defectfarm.data.ingest.annotations.rows import as_rows
from defectfarm.data.ingest.folders import conflicts
from defectfarm.data.ingest.folders.classes import by_folders
from defectfarm.data.ingest.folders.companions import pass_over_companions
from defectfarm.data.ingest.folders.conflicts import KLARF, MANIFEST, Listing
from defectfarm.data.ingest.klarf import is_klarf
from defectfarm.data.ingest.listings import klarf_rows, located, manifest_rows
from defectfarm.data.ingest.sources import Source
from defectfarm.data.ingest.tree import (
    HIDDEN,
    NOT_IMAGES,
    AmbiguousError,
    Tree,
    examples,
    spelt_out,
    walk,
)
from defectfarm.errors import UserError

_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")
_OTHER_IMAGES = (
    *(".gif", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".j2k", ".psd", ".exr", ".tga"),
    *(".dm3", ".dm4", ".dcm", ".czi", ".nd2", ".raw", ".npy"),
)
_OF_OUR_PREDICTIONS = ["meta.confidence", "meta.review"]


def read_folder(root: Path, source: Source) -> pd.DataFrame:
    tree = walk(root)
    unnamed = _with_unreadable_names(tree)
    pass_over_companions(tree)
    try:
        rows = _read(tree, source)
    except AmbiguousError:
        if not source.to_predict:
            raise
        rows = _unlabelled_rows(tree, tree.images)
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
    unread: dict[str, str] = {}
    listings = [*_of_exports(tree, source), *_of_klarfs(tree, source)]
    if listings := [*listings, *_of_manifests(tree, source, unread)]:
        return _by_listings(tree, listings, source)
    if source.to_predict or not tree.images:
        return _unlabelled_rows(tree, tree.images)
    rows = by_folders(tree)
    conflicts.check_unread_files(tree, rows.label, unread)
    kinds = [
        kind
        for kind, cells in (("split", rows.split), ("class", rows.label))
        if any(cells.unique())
    ]
    source.layouts.append(f"{' and '.join(kinds)} folders" if kinds else "images")
    return _with_paths(tree, rows)


def _by_listings(tree: Tree, listings: list[Listing], source: Source) -> pd.DataFrame:
    conflicts.check_overlaps(tree, listings)
    rows = _without_a_lone_split(pd.concat([one.rows for one in listings], ignore_index=True))
    listed = _names_in(tree, rows)
    unlisted = [name for name in tree.images if name not in listed]
    source.layouts += [one.layout for one in listings]
    if not source.to_predict:
        conflicts.check_against_folders(tree, listings[0]._replace(rows=rows), unlisted)
    elif not source.klarfs and not any(column.startswith("image.") for column in rows):
        return pd.concat([rows, _unlabelled_rows(tree, unlisted)])
    tree.pass_over(unlisted, "images that no annotation, manifest or KLARF file lists")
    return rows


def _of_exports(tree: Tree, source: Source, only: str | None = None) -> Iterator[Listing]:
    exports = find_exports(tree, source.encoding, only)
    has_marks = any(frame.marks for _, _, frames in exports for frame in frames)
    for layout, name, frames in exports:
        # A frame with no position cannot join a pool of crops.
        frames = [f for f in frames if not has_marks or f.is_done or f.tags or f.problem]
        if frames:
            rows = as_rows(frames, tree)
            yield Listing(layout, name, located(rows, str(tree.root / name), tree.root))


def _of_klarfs(tree: Tree, source: Source) -> Iterator[Listing]:
    files = [n for n in tree.others if is_klarf(tree.root / n)]
    if files:
        tree.take(files)
        tables = [klarf_rows(tree.root / name, source) for name in files]
        yield Listing(KLARF, files[0], pd.concat(tables))


def _of_manifests(tree: Tree, source: Source, unread: dict[str, str]) -> Iterator[Listing]:
    """A table is a manifest if it lists images that exist. `unread` receives why another is not."""
    for name in [name for name in tree.others if names.suffix(name) in _TABLES]:
        trial = replace(source, notes=[])
        try:
            rows = manifest_rows(tree.root / name, trial)
        except UserError as error:
            unread[name] = str(error)
            continue
        if set(_OF_OUR_PREDICTIONS) <= set(rows):
            tree.pass_over([name], "tables of a model's predictions")
        elif paths.any_exists(rows.path):
            tree.take([name])
            source.notes += trial.notes
            yield Listing(MANIFEST, name, _with_splits(rows, name, tree))
        else:
            unread[name] = "None of its images exists."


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


def _unlabelled_rows(tree: Tree, images: Iterable[str]) -> pd.DataFrame:
    return _with_paths(tree, pd.DataFrame({"image": images}, dtype=str))


def _with_paths(tree: Tree, rows: pd.DataFrame) -> pd.DataFrame:
    places = f"{tree.root}/" + rows.image
    return rows.assign(origin=places, path=places, file=str(tree.root))


def _with_unreadable_names(tree: Tree) -> pd.DataFrame:
    """A bad row for each image whose name cannot be stored. For other files it does not matter."""
    bad = [name for name in tree.images if not name.isascii() and spelt_out(name) != name]
    tree.take(bad)
    others = [name for name in tree.others if not name.isascii() and spelt_out(name) != name]
    tree.pass_over(others, "other files whose names are not UTF-8")
    rows = _unlabelled_rows(tree, map(spelt_out, bad))
    return rows.assign(problem="its name is not UTF-8 text: rename it")


def _account(tree: Tree, rows: pd.DataFrame, source: Source) -> None:
    unread = [name for name in tree.others if names.suffix(name) in _OTHER_IMAGES]
    tree.pass_over(unread, "images in a format that is not read")
    tree.pass_over(tree.others, NOT_IMAGES)
    # A manifest may well name a file that looks like a companion, such as a reference.
    used = _names_in(tree, rows) if any(tree.passed_over.values()) else set()
    source.notes += [spelt_out(f"{tree.root}: {note}") for note in tree.notes]
    for reason, files in tree.passed_over.items():
        if files := [name for name in files if name not in used]:
            source.passed_over[reason] += len(files)
            if reason not in (HIDDEN, NOT_IMAGES):
                source.notes.append(
                    spelt_out(f"{tree.root}: passed over {reason}: {examples(files)}")
                )


def _in_brief(tree: Tree) -> str:
    counts = Counter({reason: len(files) for reason, files in tree.passed_over.items()})
    counts.update(f"{names.suffix(name)} files" for name in tree.others if "." in name)
    return "".join(f"; {reason}: {count}" for reason, count in (+counts).most_common(5))
