"""Records the labels of a batch that comes back as a spreadsheet."""

from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from defectfarm.data.exports import without_apostrophes
from defectfarm.data.manifests import PROBLEM, read_manifest
from defectfarm.data.sources import refuse_problems
from defectfarm.errors import UserError
from defectfarm.labelling.ledger import Event, Ledger


def take_back(ledger: Ledger, file: Path, by: str) -> dict[str, Any]:
    """Blank labels are passed over. If any row is wrong, none is recorded."""
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    table = read_manifest(file, {"label": "label"})
    if table.empty:
        raise UserError(f"{file} has a header and no rows, so no label was recorded.")
    table["id"] = [PureWindowsPath(name).stem for name in table.image]
    names = without_apostrophes(table.label).map(ledger.present_name)
    table["label"] = names.groupby(names.str.casefold()).transform("first")
    is_open = ledger.dataset.table.split != "test"
    labelled = table[table.label != ""]
    causes = table.get(PROBLEM, pd.Series("", table.index))
    causes = causes.mask(
        ~table.id.isin(ledger.dataset.table.id[is_open]), "the image is not from this campaign"
    )
    has_two = labelled.groupby("id").label.transform("nunique").reindex(table.index) > 1
    causes = causes.mask(has_two, "the image has two labels")
    causes = causes.mask(
        ~table.label.map(str.isprintable) | (table.label.str.len() > 200),
        "the label is not one short line",
    )
    problems = [f"{file}, row {row}: {cause}" for row, cause in causes.items() if cause]
    refuse_problems(problems, "No label was recorded:")
    changed = labelled[
        ledger.labels[labelled.id.map(ledger.rows).tolist()] != labelled.label.to_numpy()
    ]
    new = sorted(set(changed.label) - set(ledger.classes))
    for name in new:
        ledger.record(Event(action="add", by=by, name=name))
    for name, ids in changed.groupby("label").id:
        ledger.record(Event(action="label", by=by, name=name, defects=ids.tolist()))
    return {"labelled": len(changed), "blank": len(table) - len(labelled), "new_classes": new}
