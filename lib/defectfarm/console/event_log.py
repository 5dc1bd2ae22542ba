"""All that was done in a campaign, as one record an action. Labels are replayed from them."""

import getpass
import secrets
import time
import unicodedata
from collections import Counter, defaultdict
from contextlib import AbstractContextManager
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field, StringConstraints

from defectfarm.console.classes import Classes
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError, suggestion
from defectfarm.evaluation.metrics import Labels
from defectfarm.workspace.cache import node_lock
from defectfarm.workspace.records import Record
from defectfarm.workspace.storage import Location, read_each

Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^\P{Cc}*$"),
    AfterValidator(lambda text: unicodedata.normalize("NFC", text)),
]
Action = Literal[
    "label", "clear", "reject", "skip", "unskip", "add", "rename", "delete", "keys", "undo"
]


class Event(Record):
    action: Action
    by: Name
    key: str = Field(default_factory=lambda: secrets.token_hex(8), pattern=r"^[0-9a-f]{16,32}$")
    """Chosen by the sender, so that sending twice does no harm."""
    defects: list[str] = []
    """Their ids."""
    name: Name = ""
    """The class that is given, rejected, added, renamed or deleted."""
    to: Name = ""
    """A class's new name, which merges it if that is taken, or the key of the event to undo."""
    keys: list[Name] = []
    """The class on each key."""
    of_a_batch: bool = False
    opens_the_test_split: bool = False


def campaign_folder(dataset: Dataset) -> Location:
    return dataset.folder / "campaign"


class EventLog:
    """The data set's labels with the campaign's on top. It is not safe across threads."""

    def __init__(self, dataset: Dataset) -> None:
        self._folder = campaign_folder(dataset) / "events"
        self.events: dict[str, Event] = {}
        """By file name, which sorts by time."""
        self.changes = 0
        """Grows with each change to the labels."""
        self._take(dataset)
        self._read_new_events()
        self._replay()

    def _take(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.rows = {id_: row for row, id_ in enumerate(dataset.table.id.tolist())}
        self._stored = np.array([*dataset.record.classes, ""], object)[dataset.labels]
        self._codes: tuple[int, Labels] | None = None

    def lock(self) -> AbstractContextManager[object]:
        return node_lock(str(self._folder))

    def refresh(self) -> None:
        """Takes in what other processes have recorded or stored."""
        current = self.dataset.sibling(self.dataset.record.name)
        if is_newer := current.record.version != self.dataset.record.version:
            self._take(current)
        if self._read_new_events() or is_newer:
            self._replay()

    def _read_new_events(self) -> bool:
        files = [file for file in self._folder.children() if file.name not in self.events]
        read = zip([file.name for file in files], read_each(files, Event.load), strict=True)
        self.events = dict(sorted([*self.events.items(), *read])) if files else self.events
        return bool(files)

    def record(self, event: Event) -> None:
        """Once this returns, the event is on disk."""
        if event.key in self._files:
            return
        with self.lock():
            if event.action == "undo":  # it may have been stored since
                self.refresh()
            event = self._checked(event)
            last = int(next(reversed(self.events), "0-").partition("-")[0])
            name = f"{max(time.time_ns(), last + 1):020}-{event.key}.json"
            (self._folder / name).write_bytes(event.model_dump_json().encode(), durably=True)
        self.events[name], self._files[event.key] = event, name
        self._replay() if event.action == "undo" else self._apply(event)

    def fix_keys(self) -> None:
        """Records the classes' keys before anyone learns them, so that no import moves them."""
        if self._classes.lacks_keys():
            self.record(Event(action="keys", by=getpass.getuser(), keys=self._classes.by_key()))

    @property
    def classes(self) -> list[str]:
        return self._classes.names

    @property
    def keys(self) -> list[str]:
        """The class on each key. That of a class which is gone is blank."""
        return self._classes.by_key()

    def present_name(self, name: str) -> str:
        return self._classes.present_name(name)

    def _checked(self, event: Event) -> Event:
        name = self.present_name(event.name) if event.action != "add" else event.name
        if not event.by:
            raise UserError("Say who is labelling.")
        rows = [self.rows.get(id_, -1) for id_ in event.defects]
        is_sealed = (self.dataset.table.split.iloc[rows] == "test") & (
            not event.opens_the_test_split
        )
        for place in np.flatnonzero(is_sealed.to_numpy(bool) | (np.array(rows) < 0)):
            raise UserError(
                f"{event.defects[place]!r} is not a defect of the train or validation split."
            )
        if event.action in ("label", "reject", "rename", "delete") and name not in self.classes:
            raise UserError(f"There is no class {name!r}. {suggestion(name, self.classes)}")
        new = {"add": name, "rename": event.to}.get(event.action)
        if new == "":
            raise UserError("A class needs a name.")
        twins = [c for c in self.classes if new and c.casefold() == new.casefold() and c != new]
        if twins and (event.action, twins[0]) != ("rename", name):
            raise UserError(f"{new!r} differs from the class {twins[0]!r} only in case.")
        if event.action == "undo" and not self.can_undo(event.to):
            raise UserError("That cannot be undone any more. Correct it in the data set's view.")
        return event.model_copy(update={"name": name})

    def can_undo(self, key: str) -> bool:
        return self._files.get(key, "") > self.dataset.record.labelled_until

    def _replay(self) -> None:
        record = self.dataset.record
        self.labels = self._stored.copy()
        self._classes = Classes()
        self.skipped: set[int] = set()
        self.rejected: defaultdict[int, set[str]] = defaultdict(set)
        """The classes that each row was said not to be."""
        self.given: dict[int, Event] = {}
        """The last event that labelled each row."""
        self.looks = Counter[int]()
        self._files = {event.key: name for name, event in self.events.items()}
        self.undone = {event.to for event in self.events.values() if event.action == "undo"}
        for is_stored in (True, False):
            for name, event in self.events.items():
                if (name <= record.labelled_until) != is_stored:
                    continue
                if event.key not in self.undone:
                    self._apply(event, is_stored)
                elif event.action == "add":
                    self._classes.spend_a_key(event.name)
            if is_stored:
                self._classes.take_stored(record.classes)
        self.changes += 1

    def _apply(self, event: Event, is_stored: bool = False) -> None:
        """A stored event's labels are in the data set, and may have been corrected there."""
        rows = [self.rows[id_] for id_ in event.defects if id_ in self.rows]
        name, changed = self.present_name(event.name), None
        match event.action:
            case "skip":
                self.skipped.update(rows)
            case "unskip":
                self.skipped.clear()
            case "reject":
                for row in rows:
                    self.rejected[row].add(name)
            case "keys":
                self._classes.set_keys(event.keys)
            case "add":
                self._classes.add(event.name)
                changed = rows, ""
            case "label":
                self._classes.add(name)
                self.looks.update(rows)
                self.given |= dict.fromkeys(rows, event)
                changed = rows, name
            case "clear":
                self._forget(rows)
                changed = rows, ""
            case "rename" | "delete":
                new = event.to if event.action == "rename" else ""
                self._classes.replace(name, new)
                changed = [] if is_stored else np.flatnonzero(self.labels == name).tolist(), new
                self._forget([] if new else changed[0])
        if changed and not is_stored:
            self.labels[changed[0]] = changed[1]
            self.changes += max(len(rows), 1)

    def _forget(self, rows: list[int]) -> None:
        for row in rows:
            self.given.pop(row, None)

    def unstored(self) -> pd.Series:
        """The labels that only the campaign holds, by defect id."""
        rows = np.flatnonzero(self.labels != self._stored)
        return pd.Series(self.labels[rows], self.dataset.table.id.array[rows], dtype=str)

    def codes(self) -> Labels:
        """Each row's place in `classes`, or -1."""
        if not self._codes or self._codes[0] != self.changes:
            found = pd.Index(self.classes, dtype=object).get_indexer(pd.Index(self.labels, object))
            self._codes = self.changes, np.asarray(found, np.int64)
        return self._codes[1]
