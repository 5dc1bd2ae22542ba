import itertools

import pandas as pd
import pytest
from playwright.sync_api import expect

from defectfarm import api
from defectfarm.data.store.datasets import Dataset

expect.set_options(timeout=120_000)
_numbers = itertools.count()


@pytest.fixture
def unlabelled(manifest, wafers):
    """The name of a data set with the wafers' images and no labels, and the truth by id."""
    name = f"unlabelled-{next(_numbers)}"
    bare = manifest.with_name("bare.csv")
    pd.read_csv(manifest, dtype=str).drop(columns="label").to_csv(bare, index=False)
    api.import_dataset(bare, name=name)
    assert Dataset.open(name).record.classes == []
    return name, dict(zip(wafers.table.id, wafers.table.label, strict=True))
