"""Answers on their way to the log. Slow storage loses rows, and never holds up an answer."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from defectfarm.data import images
from defectfarm.registry.bundles import BundleRecord
from defectfarm.registry.predictor import Answers
from defectfarm.workspace.records import now

_MOST_BYTES = 64 * 2**20
_BYTES_A_ROW = 200


class LogBuffer:
    def __init__(self, log_bytes: int) -> None:
        self._log_bytes, self._held_bytes, self._lock = log_bytes, 0, threading.Lock()
        self._rows: defaultdict[str, Answers] = defaultdict(list)

    def add(
        self, model: BundleRecord, views: Mapping[str, bytes | images.Frame], answer: dict[str, Any]
    ) -> None:
        if not self._log_bytes:
            return
        kept = views if answer["review"] and answer["label"] is not None else {}
        files = {
            view: image if isinstance(image, bytes) else images.encode(image)
            for view, image in kept.items()
        }
        row = answer | {"time": now(), "version": model.version, "files": files}
        row |= {"sent_as": answer["image"], "predicted": answer["label"]}
        with self._lock:
            self._held_bytes += sum(map(len, files.values())) + _BYTES_A_ROW
            if self._held_bytes <= min(_MOST_BYTES, self._log_bytes / 2):
                self._rows[model.name].append(row)

    def write(self) -> None:
        with self._lock:
            held, self._rows, self._held_bytes = self._rows, defaultdict(list), 0
        for model, rows in held.items():
            from defectfarm.monitoring import prediction_log  # it needs pandas

            prediction_log.append(model, rows, self._log_bytes)
