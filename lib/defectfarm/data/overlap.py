"""Recognises a model's training data in any data set, however that was named and split."""

import io

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from defectfarm.data.datasets import Dataset
from defectfarm.data.scanning import content_hash
from defectfarm.data.splits import tie_names


def training_names(dataset: Dataset, cross_validated: bool) -> bytes:
    """A Parquet file that names the frames, wafers and groups that a run may learn from.

    That is the whole train split, since models also learn from images without labels.
    """
    used = dataset.table.split.isin(["train", *["validation"] * cross_validated])
    names = pd.concat(
        pd.DataFrame({"kind": kind, "name": names[used & (names != "")].unique()}, dtype=str)
        for kind, names in _names(dataset, dataset.record.split_by_lot).items()
    )
    return bytes(names.to_parquet(index=False))


def overlapping(dataset: Dataset, training: bytes) -> NDArray[np.bool_]:
    """Which rows are in a block that shares a name with those of `training_names`."""
    known, blocks = pd.read_parquet(io.BytesIO(training)), dataset.table.block
    shared = pd.concat(
        blocks[names.isin(known.name[known.kind == kind])]
        for kind, names in _names(dataset, by_lot=True).items()
    )
    return np.asarray(blocks.isin(shared))


def _names(dataset: Dataset, by_lot: bool) -> dict[str, pd.Series]:
    # A frame that was saved again has other bytes and the same thumbnail. One that several frames
    # have in common identifies none of them.
    thumbnails = dataset.frame_facts().thumbnail.drop_duplicates(keep=False).map(content_hash)
    pictures = dataset.table.frame.map(thumbnails).astype(str).fillna("")
    return tie_names(dataset.table, by_lot) | {"thumbnail": pictures}
