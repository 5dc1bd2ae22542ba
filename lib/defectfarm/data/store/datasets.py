"""Stored data sets: the images, a table of defects for each version, and a record written last."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import batched
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from defectfarm.data.defects import TRACE, one_row_a_view, positions, view_column
from defectfarm.data.frames import content_hash
from defectfarm.data.images import Frame
from defectfarm.data.preprocessing import MAIN_VIEW, Pixels, Preprocessing
from defectfarm.data.store.cropping import CropSetting, crop_side
from defectfarm.data.store.records import INDEX, DatasetRecord
from defectfarm.data.store.unpacking import DECODER, unpack
from defectfarm.errors import UserError, suggestion
from defectfarm.workspace.cache import array_if_cached, cached_array, node_lock
from defectfarm.workspace.machine import cores
from defectfarm.workspace.storage import Location, find_entry, home

Rows = NDArray[np.int64]
"""Row numbers in a data set's table."""

_SHARDS_KEPT = 8
FRAME_FACTS = "facts.parquet"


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

    def preprocessing(
        self, crop: CropSetting, size: int, views: Sequence[str] | None = None
    ) -> Preprocessing:
        """Without `views`, it takes all that the data set has."""
        known, wanted = self.record.views, [view.casefold() for view in views or self.record.views]
        for view in (view for view in wanted if view not in known):
            raise UserError(f"{self.title} has no view {view!r}. {suggestion(view, known)}")
        placed = self.table.pixel_x.notna()
        side = crop_side(crop, self.table, self.record.border)
        preprocessing = Preprocessing.model_validate(
            self.record.model_dump(include={"channels", "levels", "white_in_8_bits", "border"})
            | {"crop": side, "size": size, "needs_position": placed.any()}
            | {"views": [view for view in known if view in wanted]}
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
        fill = partial(self._cut_crops, preprocessing, self.table)
        shape = (self.record.rows, preprocessing.size, preprocessing.size, preprocessing.planes)
        return cached_array(self.pixels_key(preprocessing), shape, np.uint8, fill)

    def pixels_of(self, preprocessing: Preprocessing, rows: Rows) -> Pixels:
        """Only these rows' crops are decoded, and none if the node has them."""
        if (cached := array_if_cached(self.pixels_key(preprocessing))) is not None:
            return cast(Pixels, cached[rows])
        shape = (len(rows), preprocessing.size, preprocessing.size, preprocessing.planes)
        table = self.table.iloc[rows].reset_index(drop=True)
        self._cut_crops(preprocessing, table, pixels := np.empty(shape, np.uint8))
        return pixels

    @property
    def features_folder(self) -> Location:
        """Where nodes leave the features of its crops for each other."""
        return self.folder / "features"

    def pixels_key(self, preprocessing: Preprocessing) -> str:
        return f"{DECODER} {self.record.version} {preprocessing.model_dump_json()}"

    def crop_names(self, preprocessing: Preprocessing, rows: Rows) -> list[bytes]:
        """They are the same in every version and data set, so they name cached features."""
        prefix = content_hash(f"{DECODER} {preprocessing.model_dump_json()}".encode())
        columns = ["id", *(view_column("frame", view) for view in preprocessing.further_views)]
        cells = zip(*(self.table[name].array[rows].tolist() for name in columns), strict=True)
        return ["".join([prefix, *names]).encode() for names in cells]

    def frame_reader(self) -> Callable[[int, str], Frame]:
        """Gives a row's frame in one view. It keeps the last few shards that it has read."""
        files = lru_cache(_SHARDS_KEPT)(self.files)

        def read(row: int, view: str) -> Frame:
            shard, frame = (self.table[view_column(n, view)].iat[row] for n in ("shard", "frame"))
            return unpack(files(shard)[frame], self.record.levels)

        return read

    def files(self, shard: str) -> dict[str, bytes]:
        """One shard's frames as they are stored, for `unpack`."""
        stored = (self.folder / "frames" / f"{shard}.parquet").read_table()
        return dict(zip(stored.frame, stored.content, strict=True))

    def frame_facts(self) -> pd.DataFrame:
        """What the imports measured, by frame."""
        shards = one_row_a_view(self.table, self.record.views, ["shard"]).shard.drop_duplicates()
        imports = shards.str.partition("/")[0].unique()
        tables = [(self.folder / "frames" / name / FRAME_FACTS).read_table() for name in imports]
        # Earlier imports took every value for signal.
        tables = [
            facts
            if "darkest_signal" in facts
            else facts.assign(darkest_signal=facts.darkest, brightest_signal=facts.brightest)
            for facts in tables
        ]
        return pd.concat(tables).drop_duplicates("frame").set_index("frame")

    def _cut_crops(self, preprocessing: Preprocessing, table: pd.DataFrame, pixels: Pixels) -> None:
        """Each thread writes its own crops, so none pile up in memory behind a slow disk."""
        places, further = positions(table), preprocessing.further_views
        files = lru_cache(_SHARDS_KEPT)(self.files)
        columns = [
            view_column(n, view) for view in (MAIN_VIEW, *further) for n in ("shard", "frame")
        ]

        def cut(contents: list[bytes], rows: Rows) -> None:
            frame, *others = (unpack(content, self.record.levels) for content in contents)
            named = dict(zip(further, others, strict=True))
            for row in rows:
                pixels[row] = preprocessing.apply(frame, places[row], named)

        with ThreadPoolExecutor(cores()) as pool:
            for _, defects in table[columns].groupby("shard"):
                by_frames, numbers = defects.groupby(columns).indices, defects.index.to_numpy()
                frames = [[files(s)[frame] for s, frame in batched(key, 2)] for key in by_frames]
                list(pool.map(cut, frames, [numbers[i] for i in by_frames.values()]))


def versioned(record: DatasetRecord, table: pd.DataFrame) -> DatasetRecord:
    """The hash leaves out what format 1 lacked, so that a source keeps the version that it had."""
    unhashed = {"created", "name", "version", "views", "klarf_views"}
    skipped = dict.fromkeys(unhashed, True) | {"lineage": {"preprocessing": {"views"}}}
    digest = hashlib.sha256(record.model_dump_json(exclude=cast(Any, skipped)).encode())
    left_out = ["inspection", *TRACE, *(view_column("shard", view) for view in record.views)]
    cells = pa.Table.from_pandas(table.drop(columns=left_out), preserve_index=False)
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
    lacking = [name for name in ("inspection", *TRACE) if name not in stored]  # as in format 1
    return stored.assign(**dict.fromkeys(lacking, ""))
