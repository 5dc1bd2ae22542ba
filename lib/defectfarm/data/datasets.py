"""Stored data sets: the original image files, a table of defects, and a record written last."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from defectfarm.data import images
from defectfarm.data.preprocessing import Pixels, Preprocessing
from defectfarm.data.sources import positions
from defectfarm.errors import UserError
from defectfarm.workspace.cache import cached_array
from defectfarm.workspace.records import Record
from defectfarm.workspace.storage import Location, entries, find_entry, home

Rows = NDArray[np.int64]
"""Row numbers in a data set's table."""

Crop = int | Literal["auto", "frame"]
DEFAULT_CROP = 64


class Lineage(BaseModel):
    """Where a data set of synthetic defects came from."""

    run: str
    dataset: str
    preprocessing: Preprocessing
    saw: dict[str, str]
    """The label of every real image that its generators saw, by id."""


class DatasetRecord(Record):
    name: str
    version: str
    """A hash of the table and of what is recorded here."""
    rows: int
    classes: list[str]
    channels: int
    depth: str
    """The NumPy type of the deepest images."""
    levels: tuple[float, float] | None
    unit: str
    """Of the positions on the wafer."""
    synthetic: bool
    lineage: Lineage | None = None

    def describe(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"lineage": {"saw"}})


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
        return (cls.location(name) / "dataset.json").exists()

    @classmethod
    def open(cls, name: str, version: str | None = None, root: Location | None = None) -> "Dataset":
        folder = find_entry((root or home()) / "datasets", name, "dataset.json", "data set")
        record = DatasetRecord.load(folder / "dataset.json")
        if version not in (None, record.version):
            raise UserError(
                f"The data set {name!r} has been replaced: version {version} is needed, "
                f"and {record.version} is stored."
            )
        return cls(folder, record)

    @classmethod
    def all(cls) -> list["Dataset"]:
        return [cls.open(entry.name) for entry in entries(home() / "datasets", "dataset.json")]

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

    def labelled(self, split: str) -> Rows:
        return np.flatnonzero((self.table.split == split).to_numpy() & (self.labels >= 0))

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
        """The original image files of one shard, by frame."""
        stored = (self.folder / "frames" / f"{shard}.parquet").read_table()
        return dict(zip(stored.frame, stored.content, strict=True))

    def _crops(self, preprocessing: Preprocessing) -> Iterator[tuple[Rows, Pixels]]:
        places = positions(self.table)

        def cut(content: bytes, rows: Rows) -> tuple[Rows, Pixels]:
            frame = images.decode(content)
            return rows, np.stack([preprocessing.apply(frame, places[row]) for row in rows])

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for shard, defects in self.table.groupby("shard"):
                files = self.files(shard)
                by_frame = defects.groupby("frame").indices
                numbers = defects.index.to_numpy()
                yield from pool.map(
                    cut,
                    [files[frame] for frame in by_frame],
                    [numbers[i] for i in by_frame.values()],
                )


@lru_cache(4)
def _read_once(table: Location) -> pd.DataFrame:
    """Its name holds its version, so it never changes."""
    return table.read_table()
