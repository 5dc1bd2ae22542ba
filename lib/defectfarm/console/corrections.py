"""Keeps the later label on top when an import and a campaign label the same defect."""

import getpass

import pandas as pd

from defectfarm.console.event_log import Event, EventLog
from defectfarm.data.store.datasets import Dataset


def record_corrections(before: EventLog, dataset: Dataset, imported: pd.DataFrame) -> None:
    """Records the imported labels that overrule the campaign's, so they come after them.

    `before` is the campaign as it was, and `dataset` the version that the import made.
    """
    given = before.dataset.table.id.iloc[list(before.given)]
    theirs = pd.Series(before.labels[given.index], given.to_numpy(), dtype=str)
    rows = imported[imported.id.isin(given) & (imported.label != "") & (imported.problem == "")]
    ours = rows.drop_duplicates("id").set_index("id").label.map(before.present_name)
    overruling = ours[ours != theirs[ours.index]]
    log = EventLog(dataset)
    for name, ids in overruling.groupby(overruling).groups.items():
        log.record(Event(action="label", by=getpass.getuser(), name=name, defects=list(ids)))
