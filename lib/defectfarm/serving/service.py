"""What both protocols call: images in, answers out, counted and logged."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from defectfarm.data import images
from defectfarm.data.preprocessing import MAIN_VIEW, Position
from defectfarm.errors import LimitError, UserError
from defectfarm.monitoring.counts import LiveCounts
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.predictor import Answers, Crop, Predictor, cropped, named
from defectfarm.serving.batching import Batcher, joins_requests
from defectfarm.serving.loaded_models import LoadedModels
from defectfarm.serving.log_buffer import LogBuffer
from defectfarm.serving.metrics import Metrics, alarm_gauges
from defectfarm.serving.settings import MAX_PIXELS, Logging, check_count
from defectfarm.serving.traces import Trace, traces

_SECONDS_BETWEEN_CHORES = 1
_SMALL_BYTES = 2**17
_SMALL_PIXELS = 2**18
_QUICK_SECONDS = 0.02


type Content = bytes | images.Frame
"""An image file, or raw pixels."""

VIEW_PREFIX = "image."


@dataclass(frozen=True)
class Upload:
    name: str
    views: dict[str, Content]
    """The defect's own image is first."""
    places: list[Position | None]
    """One for each defect in it."""
    traces: tuple[Trace, ...] = ()


Read = Callable[[], list[Upload]]


def further_views(
    model: ModelCard, sent: Iterable[tuple[str, Content]], count: int
) -> dict[str, list[Content]]:
    """`count` images of each view that the model needs, from those `sent` as `image.NAME`.

    Other views are passed over, so that a client keeps working after a rollback.
    """
    views: dict[str, list[Content]] = {view: [] for view in model.preprocessing.further_views}
    for field, content in sent:
        views.get(field.removeprefix(VIEW_PREFIX).casefold(), []).append(content)
    for view, contents in views.items():
        if count and len(contents) != count:
            raise UserError(
                f"The model needs the view {view!r} of each image, sent as {VIEW_PREFIX}{view}. "
                f"The request has {len(contents)} for {count}."
            )
    return views


def with_places(
    files: list[tuple[str, Content]],
    places: list[Position | None],
    further: Mapping[str, list[Content]] = {},
) -> list[Upload]:
    """No place, one for each image, or any number in a single image."""
    check_count(max(len(files), len(places)))
    if not files:
        raise UserError("The request holds no image.")
    is_shared = len(files) == 1 or not places
    if not is_shared and len(places) != len(files):
        raise UserError(f"There are {len(places)} positions for {len(files)} images.")
    return [
        Upload(
            name,
            {MAIN_VIEW: content} | {view: listed[number] for view, listed in further.items()},
            (places or [None]) if is_shared else [places[number]],
        )
        for number, (name, content) in enumerate(files)
    ]


def with_traces(uploads: list[Upload], given: Iterable[tuple[str, str]]) -> list[Upload]:
    found = iter(traces(given, sum(len(upload.places) for upload in uploads)))
    return [
        Upload(one.name, one.views, one.places, (*islice(found, len(one.places)),))
        for one in uploads
    ]


def _is_one_small_image(uploads: list[Upload]) -> bool:
    """A small file can hold a large frame."""
    if len(uploads) > 1 or len(uploads[0].places) > 1:
        return False
    return sum(map(_pixels_in_file, uploads[0].views.values())) <= _SMALL_PIXELS


def _pixels_in_file(content: Content) -> int:
    """0 for raw pixels, and for a file with no header. Neither takes time to decode."""
    try:
        return images.pixel_count(content) if isinstance(content, bytes) else 0
    except UserError:
        return 0


def _cropped(predictor: Predictor, upload: Upload, room: int) -> tuple[list[Crop | UserError], int]:
    """Also gives the pixels that it cost. A damaged file costs as many as a whole one."""
    frames: dict[str, images.Frame] = {}
    cost = 0
    for view, content in upload.views.items():
        try:
            left = max(room - cost, 0)
            frame = images.decode(content, left) if isinstance(content, bytes) else content
            frames[view], cost = frame, cost + frame.shape[0] * frame.shape[1]
            if frame.shape[:2] != (own := frames[MAIN_VIEW].shape[:2]):
                if (scaled := own[0] * own[1] * len(upload.places)) > room - cost:
                    raise LimitError("scaling it for each position would take too many pixels")
                cost += scaled
        except UserError as error:
            cost += 0 if isinstance(error, LimitError) else _pixels_in_file(content)
            where = "" if view == MAIN_VIEW else f"{VIEW_PREFIX}{view}: "
            return [type(error)(f"{where}{error}")] * len(upload.places), cost
    return cropped(predictor.record.preprocessing, frames[MAIN_VIEW], upload.places, frames), cost


def _crops(predictor: Predictor, read: Read) -> list[Crop | UserError]:
    room = MAX_PIXELS
    crops: list[Crop | UserError] = []
    for upload in read():
        found, pixels = _cropped(predictor, upload, room)
        crops += found
        room -= pixels
    if len(crops) == 1 and isinstance(crops[0], UserError):
        raise crops[0].detached()
    return crops


class Service:
    def __init__(self, settings: Logging) -> None:
        self.library, self.metrics, self._log = LoadedModels(), Metrics(), LogBuffer(settings)
        self._batcher, self._counts = Batcher(), LiveCounts()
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
            # A thread would cost as much as the model.
            answers = self._named(predictor, read, predictor.answers(_crops(predictor, read)))
        else:
            steps = partial(_crops, predictor, read), partial(self._named, predictor, read)
            answers = await asyncio.wrap_future(self._batcher.submit(predictor, *steps))
            was_quick = time.perf_counter() - began < _QUICK_SECONDS * len(answers)
            # A cascade is quick only until it asks its teacher.
            if was_quick and not joins_requests(predictor) and not record.teacher:
                self._quick_version[record.name] = record.version
        self.metrics.count(record.name, answers, time.perf_counter() - began)
        return answers

    def _named(self, predictor: Predictor, read: Read, predicted: Answers) -> Answers:
        answers, left = [], iter(predicted)
        for upload in read():
            frame = f"{random.getrandbits(32):x}"
            for place, trace in zip(upload.places, upload.traces, strict=True):
                answers.append(answer := named(upload.name, place, trace | next(left)))
                if signals := answer.pop("signals"):
                    self._counts.add(predictor.record, answer, signals, frame)
                self._log.add(predictor.record, upload.views.copy, answer)
        return answers

    def all_metrics(self) -> bytes:
        self.flush()
        return self.metrics.of_all_replicas() + alarm_gauges(list(self.library.current))

    def flush(self) -> None:
        _attempt(self._counts.write, self._log.write)

    def _do_chores(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_CHORES)
            _attempt(self.library.refresh, self.metrics.publish, self.flush)


def _attempt(*chores: Callable[[], None]) -> None:
    for chore in chores:
        try:
            chore()
        except Exception:  # one failure must not end the following of promotions
            logging.getLogger("ray.serve").exception("A background task failed.")
