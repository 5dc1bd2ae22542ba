"""What the console holds of each data set that has been opened."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from defectfarm.console.background import Learners
from defectfarm.console.campaign import Campaign
from defectfarm.console.event_log import EventLog
from defectfarm.console.likeness import Likeness, newest_model
from defectfarm.console.pictures import Pictures
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.cropping import first_crop
from defectfarm.data.store.datasets import Dataset
from defectfarm.models.classifiers.transfer import USUAL_SIZE

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_WITH_A_MODEL = 10


class OpenDataset:
    """Callers hold `lock`."""

    def __init__(self, log: EventLog, learners: Learners | None) -> None:
        self.log, self.lock, self._learners = log, threading.RLock(), learners
        self.finishing = threading.Lock()
        self._rows, self._looked_at = log.dataset.record.rows, time.monotonic()
        self._campaign: tuple[Campaign, Pictures] | None = None
        self._likeness: Likeness | None = None
        self._model_sought_at = 0.0

    def refresh(self, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            self.log.refresh()
            self._looked_at = time.monotonic()
        if self.log.dataset.record.rows != self._rows:
            self._rows = self.log.dataset.record.rows
            self.close()
            vars(self).pop("pictures", None)
            self._campaign = self._likeness = None

    def close(self) -> None:
        if self._likeness:
            self._likeness.close()

    @property
    def _cut(self) -> Preprocessing:
        dataset = self.log.dataset
        crop = first_crop(dataset.table, dataset.record.border, USUAL_SIZE).crop
        return dataset.preprocessing("frame" if isinstance(crop, str) else crop, USUAL_SIZE)

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.log.dataset, self._cut)

    def labelling(self, started: Campaign | None = None) -> tuple[Campaign, Pictures]:
        """The campaign, with pictures that are cut as its model's are."""
        if not self._campaign:
            campaign = started or Campaign(self.log)
            campaign.lock = self.lock
            cut = campaign.job.preprocessing(campaign.dataset)
            self._campaign = campaign, Pictures(campaign.dataset, cut)
            if self._learners:
                self._learners.follow(campaign)
        return self._campaign

    def likeness(self, is_needed: bool) -> Likeness | None:
        """It starts when it is first needed, and again for a newer model."""
        is_stale = time.monotonic() - self._model_sought_at > _SECONDS_WITH_A_MODEL
        if is_needed and (is_stale or not (self._likeness and self._likeness.model)):
            model, self._model_sought_at = newest_model(self.log.dataset), time.monotonic()
            if not self._likeness or (self._likeness.model and self._likeness.model.folder) != (
                model and model.folder
            ):
                self.close()
                self._likeness = Likeness(self.log.dataset, model, self._cut)
        return self._likeness


class OpenDatasets:
    def __init__(self, learners: Learners | None = None) -> None:
        self.learners = learners
        self._opened: dict[str, OpenDataset] = {}
        self._opening: dict[str, threading.Lock] = {}

    def add(self, campaign: Campaign) -> None:
        opened = OpenDataset(campaign.log, self.learners)
        opened.labelling(campaign)
        self._opened[campaign.dataset.record.name] = opened

    @contextmanager
    def use(self, name: str) -> Iterator[OpenDataset]:
        with self._opening.setdefault(name, threading.Lock()):
            if name not in self._opened:
                self._opened[name] = OpenDataset(EventLog(Dataset.open(name)), self.learners)
        with (opened := self._opened[name]).lock:
            opened.refresh()
            yield opened

    def close(self) -> None:
        for opened in self._opened.values():
            opened.close()
