"""All that was done in a campaign, as one record an action. Labels are replayed from them."""

import secrets
import time
import unicodedata
from collections import Counter
from contextlib import AbstractContextManager
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field, StringConstraints

from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError, suggestion
from defectfarm.evaluation.metrics import Labels
from defectfarm.workspace.cache import node_lock
from defectfarm.workspace.records import Record
from defectfarm.workspace.storage import Location

Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^\P{Cc}*$"),
    AfterValidator(lambda text: unicodedata.normalize("NFC", text)),
]


class Event(Record):
    action: Literal["label", "skip", "unskip", "add", "rename", "undo"]
    by: Name
    key: str = Field(default_factory=lambda: secrets.token_hex(8), pattern=r"^[0-9a-f]{16,32}$")
    """Chosen by the sender, so that sending twice does no harm."""
    defects: list[str] = []
    """Their ids."""
    name: Name = ""
    """The class that is given, added or renamed."""
    to: Name = ""
    """A class's new name, which merges it if that is taken, or the key of the event to undo."""


def campaign_folder(dataset: Dataset) -> Location:
    return dataset.folder / "campaign"


class EventLog:
    """The data set's labels with the campaign's on top. It is not safe across threads."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self._folder = dataset, campaign_folder(dataset) / "events"
        self.rows = {id_: row for row, id_ in enumerate(dataset.table.id.tolist())}
        self.events: dict[str, Event] = {}
        """By file name, which sorts by time."""
        self.changes = 0
        """Grows with each change to the labels."""
        self._replay()
        self.refresh()

    def lock(self) -> AbstractContextManager[object]:
        return node_lock(str(self._folder))

    def refresh(self) -> None:
        """Takes in what other processes have recorded."""
        if files := [file for file in self._folder.children() if file.name not in self.events]:
            self.events |= {file.name: Event.load(file) for file in files}
            self.events = dict(sorted(self.events.items()))
            self._replay()

    def record(self, event: Event) -> None:
        """Once this returns, the event is on disk."""
        if event.key in self._files:
            return
        event = self._checked(event)
        with self.lock():
            last = int(next(reversed(self.events), "0-").partition("-")[0])
            name = f"{max(time.time_ns(), last + 1):020}-{event.key}.json"
            (self._folder / name).write_bytes(event.model_dump_json().encode(), durably=True)
        self.events[name], self._files[event.key] = event, name
        self._replay() if event.action == "undo" else self._apply(event)

    def present_name(self, name: str) -> str:
        """Also of a class that was renamed, or that is typed in another case."""
        if name in self.classes:
            return name
        spellings = {known.casefold(): known for known in self.classes}
        return self.renamed.get(name) or spellings.get(name.casefold(), name)

    def _checked(self, event: Event) -> Event:
        name = self.present_name(event.name) if event.action != "add" else event.name
        if not event.by:
            raise UserError("Say who is labelling.")
        for id_ in event.defects:
            if id_ not in self.rows or self.dataset.table.split.iat[self.rows[id_]] == "test":
                raise UserError(f"{id_!r} is not a defect of the train or validation split.")
        if event.action in ("label", "rename") and name not in self.classes:
            raise UserError(f"There is no class {name!r}. {suggestion(name, self.classes)}")
        new = {"add": name, "rename": event.to}.get(event.action)
        if new == "":
            raise UserError("A class needs a name.")
        twins = [c for c in self.classes if new and c.casefold() == new.casefold() and c != new]
        if twins and (event.action, twins[0]) != ("rename", name):
            raise UserError(f"{new!r} differs from the class {twins[0]!r} only in case.")
        if (
            event.action == "undo"
            and self._files.get(event.to, "") <= self.dataset.record.labelled_until
        ):
            raise UserError("That cannot be undone any more.")
        return event.model_copy(update={"name": name})

    def _replay(self) -> None:
        record = self.dataset.record
        self.labels = self.dataset.table.label.to_numpy(object, copy=True)
        self.classes = list(record.classes)
        self.renamed: dict[str, str] = {}
        self.skipped: set[int] = set()
        self.given: dict[int, Event] = {}
        """The last event that labelled each row."""
        self.looks = Counter[int]()
        self._files = {event.key: name for name, event in self.events.items()}
        undone = {event.to for event in self.events.values() if event.action == "undo"}
        for name, event in self.events.items():
            if event.key not in undone:
                self._apply(event, is_stored=name <= record.labelled_until)
        self.changes += 1

    def _apply(self, event: Event, is_stored: bool = False) -> None:
        """A stored event's labels are in the data set, and may have been corrected there."""
        rows = [self.rows[id_] for id_ in event.defects if id_ in self.rows]
        if event.action == "skip":
            self.skipped.update(rows)
        elif event.action == "unskip":
            self.skipped.clear()
        elif event.action == "label":
            self.looks.update(rows)
            self.given |= dict.fromkeys(rows, event)
        if is_stored or event.action not in ("add", "label", "rename"):
            return
        name = event.name if event.action == "add" else self.present_name(event.name)
        self.classes += [name] * (name not in self.classes)
        self.labels[rows] = name
        if event.action == "rename":
            self.labels[self.labels == name] = event.to
            self.classes = list(dict.fromkeys(event.to if c == name else c for c in self.classes))
            self.renamed = {
                old: event.to if new == name else new for old, new in self.renamed.items()
            }
            self.renamed[name] = event.to
        self.changes += max(len(rows), 1)

    def unstored(self) -> pd.Series:
        """The labels that only the campaign holds, by defect id."""
        table = self.dataset.table
        labels = pd.Series(self.labels, table.id.to_numpy(), dtype=str)
        return labels[self.labels != table.label.to_numpy(object)]

    def codes(self) -> Labels:
        """Each row's place in `classes`, or -1."""
        return np.asarray(pd.Index(self.classes, dtype=object).get_indexer(self.labels), np.int64)
