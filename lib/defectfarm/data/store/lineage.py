"""Tracks what a generator or a model has learnt from, so that neither leaks into a test."""

import io

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from defectfarm.data.borders import NO_BORDER
from defectfarm.data.frames import content_hash
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.store.splits import tie_names
from defectfarm.errors import UserError


def labels_by_id(dataset: Dataset, rows: Rows) -> dict[str, str]:
    table = dataset.table.iloc[rows]
    return dict(zip(table.id, table.label, strict=True))


def unheld(synthetic: Dataset, dataset: Dataset, rows: Rows) -> int:
    """How many of the labels that the generator saw are not among `rows`."""
    if synthetic.record.lineage is None:
        raise UserError(f"{synthetic.title} was not made by `synthesize`, so it has no lineage.")
    return len(synthetic.record.lineage.saw.items() - labels_by_id(dataset, rows).items())


def check_fits(synthetic: Dataset, preprocessing: Preprocessing) -> None:
    """Crops that were cut or scaled otherwise would give the synthetic images away."""
    assert synthetic.record.lineage is not None
    made = synthetic.record.lineage.preprocessing
    same_cut = (
        made.model_copy(update=preprocessing.model_dump(include={"size", "views"})) == preprocessing
    )
    if not same_cut or preprocessing.size > made.size or made.views != preprocessing.views:
        raise UserError(
            f"{synthetic.title} was made with crop={made.crop or 'frame'}, size={made.size} and "
            f"views={','.join(made.views)}. Use the same data set, crop and views, and no "
            "larger size."
        )


def at_most_as_made(size: int, dataset: Dataset, synthetic: list[str]) -> int:
    """Real crops may be no sharper than the stored synthetic ones that train beside them."""
    lineages = (dataset.sibling(name).record.lineage for name in synthetic)
    return min([size, *(made.preprocessing.size for made in lineages if made)])


def whole_frames(preprocessing: Preprocessing) -> Preprocessing:
    """For a synthetic data set, whose frames are crops already."""
    done = {"crop": None, "needs_position": False, "border": NO_BORDER, "white_in_8_bits": 255}
    return preprocessing.model_copy(update=done)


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
