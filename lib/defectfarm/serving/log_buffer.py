"""Answers on their way to the log. Slow storage loses rows, and never holds up an answer."""

import random
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from defectfarm.data import images
from defectfarm.registry.bundles import BundleRecord
from defectfarm.registry.predictor import Answers
from defectfarm.serving.settings import Logging
from defectfarm.workspace.records import now

_MOST_BYTES = 64 * 2**20
_BYTES_A_ROW = 200


class LogBuffer:
    def __init__(self, settings: Logging) -> None:
        self._log_bytes, self._audit_share = int(settings.log_mb * 1e6), settings.audit_share
        self._room = min(_MOST_BYTES, self._log_bytes / 2)
        self._held_bytes, self._lock = 0, threading.Lock()
        self._rows: defaultdict[str, Answers] = defaultdict(list)

    @property
    def is_half_full(self) -> bool:
        return self._held_bytes > self._room / 2

    def add(
        self,
        model: BundleRecord,
        views: Callable[[], Mapping[str, bytes | images.Frame]],
        answer: dict[str, Any],
    ) -> None:
        """The images are kept if the answer is marked, or is drawn for an audit."""
        if not self._log_bytes:
            return
        is_audited = not answer["review"] and random.random() < self._audit_share
        is_queued = is_audited or (answer["review"] and answer["label"] is not None)
        files = {
            view: image if isinstance(image, bytes) else images.encode(image)
            for view, image in (views() if is_queued else {}).items()
        }
        row = answer | {"time": now(), "version": model.version, "files": files}
        row |= {"sent_as": answer["image"], "predicted": answer["label"]}
        row |= {"reason": "audit"} if is_audited else {}
        with self._lock:
            self._held_bytes += sum(map(len, files.values())) + _BYTES_A_ROW
            if self._held_bytes <= self._room:
                self._rows[model.name].append(row)

    def write(self) -> None:
        with self._lock:
            held, self._rows, self._held_bytes = self._rows, defaultdict(list), 0
        for model, rows in held.items():
            from defectfarm.monitoring import prediction_log  # it needs pandas

            prediction_log.append(model, rows, self._log_bytes)
