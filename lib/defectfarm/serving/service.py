"""What both protocols call: images in, answers out, counted and logged."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from defectfarm.data import images
from defectfarm.data.preprocessing import Position
from defectfarm.errors import UserError
from defectfarm.registry.predictor import Answers, Crop, Predictor, named
from defectfarm.serving.library import Library
from defectfarm.serving.metrics import Metrics
from defectfarm.serving.settings import MAX_PIXELS, check_count
from defectfarm.workspace.records import now

_SECONDS_BETWEEN_CHORES = 1
_LOG_BUFFER_BYTES = 64 * 2**20
_BYTES_A_LOG_ROW = 200
_SMALL_BYTES = 2**17
_SMALL_PIXELS = 2**18
_QUICK_SECONDS = 0.02


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes | images.Frame
    """An image file, or raw pixels."""
    places: list[Position | None]
    """One for each defect in it."""


Read = Callable[[], list[Upload]]


def with_places(
    files: list[tuple[str, bytes | images.Frame]], places: list[Position | None]
) -> list[Upload]:
    """No place, one for each image, or any number in a single image."""
    check_count(max(len(files), len(places)))
    if not files:
        raise UserError("The request holds no image.")
    if len(files) == 1 or not places:
        return [Upload(*file, places or [None]) for file in files]
    if len(places) != len(files):
        raise UserError(f"There are {len(places)} positions for {len(files)} images.")
    return [Upload(*file, [place]) for file, place in zip(files, places, strict=True)]


def _is_one_small_image(uploads: list[Upload]) -> bool:
    """A small file can hold a large frame."""
    if len(uploads) > 1 or len(uploads[0].places) > 1:
        return False
    content = uploads[0].content
    return not isinstance(content, bytes) or images.pixel_count(content) <= _SMALL_PIXELS


class Service:
    def __init__(self, log_bytes: int) -> None:
        self.library, self.metrics, self._log_bytes = Library(), Metrics(), log_bytes
        # One large request at a time is decoded, which bounds the memory.
        self._worker = ThreadPoolExecutor(1)
        self._quick_version: dict[str, str] = {}
        self._unlogged: defaultdict[str, Answers] = defaultdict(list)
        self._unlogged_bytes, self._log_lock = 0, threading.Lock()
        self.library.refresh()
        threading.Thread(target=self._do_chores, daemon=True).start()

    async def predictor(self, name: str, version: str | None) -> Predictor:
        if version is None and (loaded := self.library.current.get(name)):
            return loaded
        return await asyncio.to_thread(self.library.predictor, name, version)

    async def answer(self, predictor: Predictor, body: bytes, read: Read) -> Answers:
        """`read` parses the body. Only small work for a quick model stays on the event loop."""
        began, record, read = time.perf_counter(), predictor.record, cache(read)
        is_quick = self._quick_version.get(record.name) == record.version
        if is_quick and len(body) <= _SMALL_BYTES and _is_one_small_image(read()):
            answers = self._answer(predictor, read)  # a thread would cost as much as the model
        else:
            answers = await asyncio.wrap_future(self._worker.submit(self._answer, predictor, read))
            if time.perf_counter() - began < _QUICK_SECONDS * len(answers):
                self._quick_version[record.name] = record.version
        self.metrics.count(record.name, answers, time.perf_counter() - began)
        return answers

    def _answer(self, predictor: Predictor, read: Read) -> Answers:
        uploads, room = read(), MAX_PIXELS
        crops: list[Crop | UserError] = []
        for upload in uploads:
            try:
                frame = upload.content
                frame = images.decode(frame, room) if isinstance(frame, bytes) else frame
                room -= frame.shape[0] * frame.shape[1]
                crops += predictor.crops(frame, upload.places)
            except UserError as error:
                crops += [error] * len(upload.places)
        if len(crops) == 1 and isinstance(crops[0], UserError):
            raise crops[0]
        asked = [(upload, place) for upload in uploads for place in upload.places]
        answers = [
            named(upload.name, place, answer)
            for (upload, place), answer in zip(asked, predictor.answers(crops), strict=True)
        ]
        if self._log_bytes:
            self._remember(predictor, [upload for upload, _ in asked], answers)
        return answers

    def _remember(self, predictor: Predictor, uploads: list[Upload], answers: Answers) -> None:
        for upload, answer in zip(uploads, answers, strict=True):
            file = upload.content if answer["review"] and answer["label"] is not None else None
            file = file if file is None or isinstance(file, bytes) else images.encode(file)
            row = answer | {"time": now(), "version": predictor.record.version, "file": file}
            row |= {"sent_as": upload.name, "predicted": answer["label"]}
            with self._log_lock:  # slow storage loses log rows, and never holds up an answer
                self._unlogged_bytes += len(file or b"") + _BYTES_A_LOG_ROW
                if self._unlogged_bytes <= min(_LOG_BUFFER_BYTES, self._log_bytes / 2):
                    self._unlogged[predictor.record.name].append(row)

    def _write_log(self) -> None:
        with self._log_lock:
            unlogged, self._unlogged, self._unlogged_bytes = self._unlogged, defaultdict(list), 0
        for model, rows in unlogged.items():
            from defectfarm.registry import prediction_log  # it needs pandas

            prediction_log.append(model, rows, self._log_bytes)

    def _do_chores(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_CHORES)
            for chore in (self.library.refresh, self.metrics.publish, self._write_log):
                try:
                    chore()
                except Exception:  # one failure must not end the following of promotions
                    logging.getLogger("ray.serve").exception("A background task failed.")
