"""Stored data sets: the images, a table of defects for each version, and a record written last."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from defectfarm.data.description import INDEX, DatasetRecord
from defectfarm.data.frames import unpack
from defectfarm.data.preprocessing import Pixels, Preprocessing
from defectfarm.data.sources import positions
from defectfarm.errors import UserError
from defectfarm.workspace.cache import cached_array, node_lock
from defectfarm.workspace.machine import cores
from defectfarm.workspace.storage import Location, find_entry, home

Rows = NDArray[np.int64]
"""Row numbers in a data set's table."""

Crop = int | Literal["auto", "frame"]
DEFAULT_CROP = 64
FRAME_FACTS = "facts.parquet"
UNVERSIONED = ["shard", "inspection"]
"""Columns outside a version's hash, so that the same source gives the same version as ever."""


@dataclass(frozen=True)
class Dataset:
    folder: Location
    record: DatasetRecord
    splits: NDArray[np.str_] | None = None
    """In place of the stored ones, for a fold or a sweep's trial."""

    @staticmethod
    def location(name: str) -> Location:
        return home() / "datasets" / name

    @classmethod
    def exists(cls, name: str) -> bool:
        return (cls.location(name) / INDEX).exists()

    @classmethod
    def open(cls, name: str, version: str | None = None, root: Location | None = None) -> "Dataset":
        folder = find_entry((root or home()) / "datasets", name, INDEX, "data set")
        current = cls(folder, DatasetRecord.load(folder / INDEX))
        if version is None or version == current.record.version:
            return current
        if not current.has_version(version):
            raise UserError(
                f"The data set {name!r} has been replaced: version {version} is needed, "
                f"and {current.record.version} is stored."
            )
        return cls(folder, DatasetRecord.load(folder / "versions" / f"{version}.json"))

    @classmethod
    def publish(
        cls, record: DatasetRecord, table: pd.DataFrame, after: "Dataset | None"
    ) -> "Dataset":
        """Stores a version and makes it current, unless another has come since `after`."""
        folder = cls.location(record.name)
        with node_lock(str(folder)):
            current = cls.open(record.name).record.version if cls.exists(record.name) else None
            if current == record.version:  # another process stored the same
                return cls.open(record.name)
            if current != (after and after.record.version):
                raise UserError(
                    f"{record.name} changed meanwhile, so nothing was stored. Try again."
                )
            own = folder / "versions" / f"{record.version}.json"
            defects = folder / "defects" / f"{record.version}.parquet"
            is_new = not (current and own.exists())  # labels can go back to what they were
            try:
                if is_new:
                    defects.write_table(table)
                    _read_once.cache_clear()
                    record.save(own)
                record.save(folder / INDEX)
            except BaseException:
                if is_new and not (
                    cls.exists(record.name) and cls.open(record.name).record == record
                ):
                    own.delete()
                    defects.delete()
                raise
        return cls(folder, record)

    def has_version(self, version: str) -> bool:
        return (self.folder / "versions" / f"{version}.json").exists()

    def versions(self) -> list[DatasetRecord]:
        """Oldest first."""
        records = map(DatasetRecord.load, (self.folder / "versions").children())
        return sorted(records, key=lambda record: record.created)

    def sibling(self, name: str) -> "Dataset":
        """Another data set of this one's workspace, which need not be a worker's own."""
        return Dataset.open(name, root=Location(self.folder.root))

    def with_splits(self, splits: NDArray[np.str_]) -> "Dataset":
        return Dataset(self.folder, self.record, splits)

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers read the table themselves."""
        return Dataset, (self.folder, self.record, self.splits)

    @cached_property
    def table(self) -> pd.DataFrame:
        stored = _read_once(self.folder / "defects" / f"{self.record.version}.parquet")
        return stored.copy(deep=False) if self.splits is None else stored.assign(split=self.splits)

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Each row's place in `record.classes`, or -1 without a label."""
        return np.asarray(pd.Index(self.record.classes).get_indexer(self.table.label), np.int64)

    @property
    def title(self) -> str:
        return self.record.name + (" (synthetic)" if self.record.synthetic else "")

    def rows(self, split: str) -> Rows:
        return np.flatnonzero(self.table.split == split)

    def labelled(self, split: str) -> Rows:
        rows = self.rows(split)
        return rows[self.labels[rows] >= 0]

    def unlabelled(self, split: str) -> Rows:
        rows = self.rows(split)
        return rows[self.labels[rows] < 0]

    def preprocessing(self, crop: Crop, size: int) -> Preprocessing:
        placed = self.table.pixel_x.notna()
        side = {"auto": DEFAULT_CROP if placed.any() else None, "frame": None}.get(str(crop), crop)
        preprocessing = Preprocessing.model_validate(
            self.record.model_dump(include={"channels", "levels"})
            | {"crop": side, "size": size, "needs_position": placed.any()}
        )
        unplaced = self.table[~placed].drop_duplicates(["width", "height"])
        for row in unplaced.itertuples():
            try:
                preprocessing.check_position(row.width, row.height, None)
            except UserError as error:
                raise UserError(f"{row.image}: {error}, or set crop=frame.") from error
        return preprocessing

    def pixels(self, preprocessing: Preprocessing) -> Pixels:
        """Every row's crop. It is decoded once on a node and shared by all of its processes."""

        def fill(pixels: Pixels) -> None:
            for rows, crops in self._crops(preprocessing):
                pixels[rows] = crops

        shape = (self.record.rows, preprocessing.size, preprocessing.size, preprocessing.channels)
        return cached_array(self.pixels_key(preprocessing), shape, np.uint8, fill)

    def pixels_key(self, preprocessing: Preprocessing) -> str:
        return f"{self.record.version} {preprocessing.model_dump_json()}"

    def files(self, shard: str) -> dict[str, bytes]:
        """One shard's frames as they are stored, for `unpack`."""
        stored = (self.folder / "frames" / f"{shard}.parquet").read_table()
        return dict(zip(stored.frame, stored.content, strict=True))

    def frame_facts(self) -> pd.DataFrame:
        """What the imports measured, by frame."""
        imports = self.table.shard.str.partition("/")[0].unique()
        tables = [(self.folder / "frames" / name / FRAME_FACTS).read_table() for name in imports]
        return pd.concat(tables).drop_duplicates("frame").set_index("frame")

    def _crops(self, preprocessing: Preprocessing) -> Iterator[tuple[Rows, Pixels]]:
        places = positions(self.table)

        def cut(content: bytes, rows: Rows) -> tuple[Rows, Pixels]:
            frame = unpack(content)
            return rows, np.stack([preprocessing.apply(frame, places[row]) for row in rows])

        with ThreadPoolExecutor(cores()) as pool:
            for shard, defects in self.table.groupby("shard"):
                files = self.files(shard)
                by_frame = defects.groupby("frame").indices
                numbers = defects.index.to_numpy()
                yield from pool.map(
                    cut,
                    [files[frame] for frame in by_frame],
                    [numbers[i] for i in by_frame.values()],
                )


def versioned(record: DatasetRecord, table: pd.DataFrame) -> DatasetRecord:
    digest = hashlib.sha256(record.model_dump_json(exclude={"created", "name", "version"}).encode())
    cells = pa.Table.from_pandas(table.drop(columns=UNVERSIONED), preserve_index=False)
    pyarrow.csv.write_csv(cells, text := pa.BufferOutputStream())
    digest.update(text.getvalue())
    return record.model_copy(update={"version": digest.hexdigest()[:12]})


def shuffled(rows: Rows, seed: int) -> Rows:
    """One order for all who ask, so that features which one computes serve the next."""
    return np.random.default_rng(seed).permutation(rows)


@lru_cache(4)
def _read_once(table: Location) -> pd.DataFrame:
    """Its name holds its version, so it changes only if it is deleted and imported again."""
    stored = table.read_table()
    return stored if "inspection" in stored else stored.assign(inspection="")  # as in format 1
