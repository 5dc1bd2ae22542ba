"""How many defects a table has of each class, wafer and split."""

from typing import Any

import pandas as pd

from defectfarm.data.splits import wafer_keys


def tally(table: pd.DataFrame) -> dict[str, Any]:
    def counts(names: pd.Series) -> dict[str, int]:
        return dict(sorted(names[names != ""].value_counts().to_dict().items()))

    return {
        "rows": len(table),
        "classes": counts(table.label),
        "unlabelled": int((table.label == "").sum()),
        "wafers": counts(wafer_keys(table)),
        "splits": counts(table.split),
    }
