"""Stores a surveyed source as a data set, whole or not at all."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from defectfarm.data.datasets import Dataset, DatasetRecord
from defectfarm.data.manifests import COLUMNS
from defectfarm.data.sources import METADATA, read_image_file, refuse_problems
from defectfarm.data.survey import Survey, content_hash
from defectfarm.errors import UserError
from defectfarm.workspace.storage import Location, checked_name

_SHARD_BYTES = 32 * 2**20


def store(
    found: Survey, name: str, unit: str = "dies", inherited: dict[str, Any] | None = None
) -> Dataset:
    folder = Dataset.location(checked_name(name, "data set"))
    refuse_problems(found.problems, "Nothing was imported:")
    metadata = sorted(column for column in found.table if column.startswith(METADATA))
    table = found.table[["id", *COLUMNS, "block", "frame", "width", "height", *metadata]]
    record = _describe(found.table, name, unit).model_copy(update=inherited)
    description = record.model_dump_json(exclude={"created", "name"})
    record.version = content_hash((description + table.to_csv(index=False)).encode())[:12]

    index = folder / "dataset.json"
    if index.exists():
        if DatasetRecord.load(index).version == record.version:
            return Dataset.open(name)
        raise UserError(
            f"A different data set is already named {name!r}. Choose another name, "
            f"or remove it with `defectfarm datasets delete {name}`."
        )
    try:
        shards = _store_frames(found.table, folder / "frames")
        table = table.assign(shard=table.frame.map(shards))
        (folder / "defects" / f"{record.version}.parquet").write_table(table)
        record.save(index)
    finally:
        if not index.exists():
            folder.delete()
    return Dataset(folder, record)


def _describe(table: pd.DataFrame, name: str, unit: str) -> DatasetRecord:
    deep = table[table.depth != "uint8"]
    # Test images set nothing that a model depends on.
    scaled = deep[deep.split != "test"] if (deep.split != "test").any() else deep
    flags = table.get(METADATA + "synthetic", pd.Series(dtype=str))
    return DatasetRecord(
        name=name,
        version="",
        rows=len(table),
        classes=sorted(set(table.label) - {""}),
        channels=3 if table.colour.any() else 1,
        depth=deep.depth.mode()[0] if len(deep) else "uint8",
        levels=(scaled.darkest.min(), scaled.brightest.max()) if len(deep) else None,
        unit=unit,
        synthetic=flags.str.lower().isin(["true", "yes", "1"]).any(),
    )


def _store_frames(table: pd.DataFrame, folder: Location) -> dict[str, str]:
    """Packs the files, byte for byte, into shards. Returns the shard of each frame."""
    shards: dict[str, str] = {}
    for files in _batches_of_files(table):
        shard = content_hash("".join(files).encode())
        packed = pd.DataFrame({"frame": list(files), "content": list(files.values())})
        (folder / f"{shard}.parquet").write_table(packed)
        shards |= dict.fromkeys(files, shard)
    return shards


def _batches_of_files(table: pd.DataFrame) -> Iterator[dict[str, bytes]]:
    files: dict[str, bytes] = {}
    size = 0
    for frame, path in table.drop_duplicates("frame")[["frame", "path"]].itertuples(index=False):
        files[frame] = read_image_file(path)
        if content_hash(files[frame]) != frame:
            raise UserError(f"{path} changed during the import. Nothing was imported.")
        size += len(files[frame])
        if size >= _SHARD_BYTES:
            yield files
            files, size = {}, 0
    if files:
        yield files
