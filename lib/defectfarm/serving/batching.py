"""Runs requests on one thread. On a GPU, those that are waiting share a batch, with no delay."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from defectfarm.errors import UserError
from defectfarm.registry.predictor import Answers, Crop, Predictor

type Crops = list[Crop | UserError]

_SMALL_BATCH = 4


def joins_requests(predictor: Predictor) -> bool:
    """A CPU gains nothing by it, and the first request would wait for the last."""
    return predictor.model.batch > _SMALL_BATCH


class _Request(NamedTuple):
    predictor: Predictor
    crop: Callable[[], Crops]
    finish: Callable[[Answers], Answers]
    result: Future[Answers]


class Batcher:
    def __init__(self) -> None:
        # One large request at a time is decoded, which bounds the memory.
        self._worker = ThreadPoolExecutor(1)
        self._waiting: deque[_Request] = deque()

    def submit(
        self, predictor: Predictor, crop: Callable[[], Crops], finish: Callable[[Answers], Answers]
    ) -> Future[Answers]:
        self._waiting.append(request := _Request(predictor, crop, finish, Future()))
        self._worker.submit(self._run_a_batch)
        return request.result

    def _run_a_batch(self) -> None:
        if not self._waiting:
            return
        predictor = self._waiting[0].predictor
        taken, crops = self._take(predictor)
        try:
            answers = predictor.answers(crops)
            for request, place in taken:
                request.result.set_result(request.finish(answers[place]))
        except Exception as error:
            for request, _ in taken:
                if not request.result.done():
                    request.result.set_exception(error)

    def _take(self, predictor: Predictor) -> tuple[list[tuple[_Request, slice]], Crops]:
        """The next requests, each with its place among their crops. A bad one fails alone."""
        most = predictor.model.batch if joins_requests(predictor) else 1
        taken: list[tuple[_Request, slice]] = []
        crops: Crops = []
        while self._waiting and self._waiting[0].predictor is predictor and len(crops) < most:
            if (request := self._waiting.popleft()).result.set_running_or_notify_cancel():
                try:
                    start = len(crops)
                    crops += request.crop()
                    taken.append((request, slice(start, len(crops))))
                except Exception as error:
                    request.result.set_exception(error)
        return taken, crops
