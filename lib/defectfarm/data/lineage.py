"""Synthetic images join training only where everything that their generator saw is held."""

import numpy as np

from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.preprocessing import Pixels, Preprocessing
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
    same_cut = made.model_copy(update={"size": preprocessing.size}) == preprocessing
    if not same_cut or preprocessing.size > made.size:
        raise UserError(
            f"{synthetic.title} was made with crop={made.crop or 'frame'} and size={made.size}. "
            "Use the same data set and crop, and no larger size."
        )


def synthetic_pixels(sets: list[Dataset], preprocessing: Preprocessing) -> Pixels:
    whole = preprocessing.model_copy(update={"crop": None, "needs_position": False})
    return np.concatenate([synthetic.pixels(whole) for synthetic in sets])
