"""Picks a data set's defects by their labels and origins, and tells each one's history."""

from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from defectfarm.console.event_log import EventLog
from defectfarm.console.likeness import Likeness
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.errors import NotFoundError, UserError


class Filters(BaseModel):
    split: Literal["open", "train", "validation", "test"] = "open"
    """`open` is all but the test split."""
    label: str | None = Field(None, alias="class")
    """Blank picks those without one."""
    wafer: str = ""
    lot: str = ""
    labeller: str = ""
    since: datetime | None = None
    until: datetime | None = None
    disagrees: bool = False
    like: str = ""
    """The id of the defect that they are sorted by."""

    @property
    def needs_a_model(self) -> bool:
        return self.disagrees or bool(self.like)


def row_of(log: EventLog, id_: str, is_test_open: bool) -> int:
    row = log.rows.get(id_)
    if row is None or (log.dataset.table.split.iat[row] == "test" and not is_test_open):
        raise NotFoundError("There is no such defect outside the test split.")
    return row


def matching(log: EventLog, filters: Filters, likeness: Likeness | None) -> Rows:
    table = log.dataset.table
    is_kept = table.split != "test" if filters.split == "open" else table.split == filters.split
    if filters.lot:
        is_kept &= table.lot == filters.lot
    if filters.wafer:
        is_kept &= table.wafer == filters.wafer
    is_kept = is_kept.to_numpy(bool, copy=True)
    if filters.label is not None:
        known = ["", *log.classes]
        is_kept &= log.codes() == (known.index(filters.label) - 1 if filters.label in known else -2)
    rows = np.flatnonzero(is_kept)
    if filters.labeller or filters.since or filters.until:
        rows = (given := _given(log, filters))[is_kept[given]]
    if likeness and filters.disagrees:
        rows = _disagreeing(log, rows, filters, likeness)
    if likeness and filters.like:
        rows = likeness.nearest(row_of(log, filters.like, filters.split == "test"), rows)
    return rows


def _given(log: EventLog, filters: Filters) -> Rows:
    """The newest labels first."""
    since, until = (time and time.astimezone(UTC) for time in (filters.since, filters.until))
    times = {
        row: event.created
        for row, event in log.given.items()
        if filters.labeller in ("", event.by)
        and (not since or event.created >= since)
        and (not until or event.created <= until)
    }
    return np.array(sorted(times, key=times.__getitem__, reverse=True), np.int64)


def _disagreeing(log: EventLog, rows: Rows, filters: Filters, likeness: Likeness) -> Rows:
    """Those that the model is surest of first."""
    if filters.split == "test":
        raise UserError("No model's answer is shown for the test split.")
    if likeness.model is None:
        raise UserError("No model of this data set has been promoted, so none can disagree.")
    record, (answered, confidence) = likeness.model.record, likeness.answers(rows)
    present = [log.present_name(name) for name in record.classes]
    agrees = np.array(
        [
            [name == now or record.class_of(name) == said for name in [*log.classes, now]]
            for said, now in zip(record.classes, present, strict=True)
        ]
    )
    differs = (answered >= 0) & ~agrees[answered, log.codes()[rows]]
    return rows[differs][np.argsort(-confidence[differs], kind="stable")]


def opinions(
    log: EventLog, rows: Rows, likeness: Likeness | None
) -> list[tuple[str, float] | None]:
    """None for the test split, and for a random check that has no label yet."""
    if not (likeness and likeness.model):
        return [None] * len(rows)
    splits, names = log.dataset.table.split.iloc[rows], likeness.model.record.classes
    return [
        (log.present_name(names[code]), float(confidence))
        if code >= 0 and (split == "train" or (split == "validation" and label))
        else None
        for code, confidence, split, label in zip(
            *likeness.answers(rows), splits, log.labels[rows], strict=True
        )
    ]


def history(log: EventLog, row: int) -> list[dict[str, Any]]:
    """Oldest first, from the label that it was imported with."""
    dataset, id_ = log.dataset, log.dataset.table.id.iat[row]
    first = next(record for record in dataset.versions() if record.rows > row)
    label = Dataset(dataset.folder, first).table.label.iat[row]
    found = [{"time": first.created, "by": "", "what": "imported", "label": label}]
    for event in log.events.values():
        is_own = event.action in ("label", "clear") and id_ in event.defects
        is_of_its_class = event.action in ("rename", "delete") and event.name == label
        if (is_own or is_of_its_class) and event.key not in log.undone:
            label = {"label": event.name, "rename": event.to}.get(event.action, "")
            what = {"rename": "class renamed", "delete": "class deleted", "clear": "label removed"}
            told = {"by": event.by, "what": what.get(event.action, "labelled"), "label": label}
            found.append({"time": event.created} | told)
    if label != log.labels[row]:
        found.append({"time": None, "by": "", "what": "imported again", "label": log.labels[row]})
    return found


def choices(column: pd.Series, most: int = 200) -> list[str]:
    """What a filter's field offers."""
    return [name for name in column.unique()[:most].tolist() if name]
