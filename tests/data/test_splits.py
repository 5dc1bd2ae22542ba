import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from defectfarm.data.defects import wafer_keys
from defectfarm.data.store.splits import assign_splits, blocks

name = st.sampled_from(["", *"abcdefghij"])
row = st.fixed_dictionaries(
    {"wafer": name, "lot": name, "group": name, "frame": st.uuids().map(str) | name, "label": name}
)


def split(rows, by_lot=False):
    table = pd.DataFrame(rows, dtype=str).reindex(columns=["split", *rows[0]], fill_value="")
    table["block"] = blocks(table, by_lot)
    return table.assign(split=assign_splits(table))


@given(st.lists(row, min_size=1, max_size=30), st.booleans())
def test_no_wafer_group_or_frame_is_divided(rows, by_lot):
    table = split(rows, by_lot)
    assert set(table.split) <= {"train", "validation", "test"}
    for key in [wafer_keys(table), table.group, table.frame, *[table.lot] * by_lot]:
        assert (table[key != ""].groupby(key).split.nunique() == 1).all()


def test_shares_hold_and_a_class_on_three_wafers_reaches_every_split():
    common = [{"wafer": f"w{i % 100}", "label": "common"} for i in range(1000)]
    rare = [{"wafer": f"w{i}", "label": "rare"} for i in range(3)]
    table = split([row | {"lot": "", "group": "", "frame": ""} for row in common + rare])
    shares = table.split.value_counts(normalize=True).round(1).to_dict()
    assert shares == {"train": 0.6, "validation": 0.2, "test": 0.2}
    assert table[table.label == "rare"].split.nunique() == 3
