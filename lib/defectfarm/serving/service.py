"""What both protocols call: images in, answers out, counted and logged."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from defectfarm.data import images
from defectfarm.data.preprocessing import Position
from defectfarm.errors import LimitError, UserError
from defectfarm.registry.predictor import Answers, Crop, Predictor, named
from defectfarm.serving.loaded_models import LoadedModels
from defectfarm.serving.log_buffer import LogBuffer
from defectfarm.serving.metrics import Metrics
from defectfarm.serving.settings import MAX_PIXELS, check_count

_SECONDS_BETWEEN_CHORES = 1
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


def _cropped(predictor: Predictor, upload: Upload, room: int) -> tuple[list[Crop | UserError], int]:
    """Also gives the pixels that it cost. A damaged file costs as many as a whole one."""
    content = upload.content
    try:
        frame = images.decode(content, max(room, 0)) if isinstance(content, bytes) else content
    except UserError as error:
        pixels = 0
        if isinstance(content, bytes) and not isinstance(error, LimitError):
            with suppress(UserError):
                pixels = images.pixel_count(content)
        return [error.detached()] * len(upload.places), pixels
    return predictor.crops(frame, upload.places), frame.shape[0] * frame.shape[1]


class Service:
    def __init__(self, log_bytes: int) -> None:
        self.library, self.metrics, self._log = LoadedModels(), Metrics(), LogBuffer(log_bytes)
        # One large request at a time is decoded, which bounds the memory.
        self._worker = ThreadPoolExecutor(1)
        self._quick_version: dict[str, str] = {}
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
            found, pixels = _cropped(predictor, upload, room)
            crops += found
            room -= pixels
        if len(crops) == 1 and isinstance(crops[0], UserError):
            raise crops[0].detached()
        asked = [(upload, place) for upload in uploads for place in upload.places]
        answers = [
            named(upload.name, place, answer)
            for (upload, place), answer in zip(asked, predictor.answers(crops), strict=True)
        ]
        for (upload, _), answer in zip(asked, answers, strict=True):
            self._log.add(predictor.record, upload.content, answer)
        return answers

    def _do_chores(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_CHORES)
            for chore in (self.library.refresh, self.metrics.publish, self._log.write):
                try:
                    chore()
                except Exception:  # one failure must not end the following of promotions
                    logging.getLogger("ray.serve").exception("A background task failed.")
