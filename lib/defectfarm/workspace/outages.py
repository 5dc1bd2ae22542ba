"""Waits for remote storage that is briefly away, where giving up would end hours of work."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LONGEST_OUTAGE_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 10
# Arrow gives the cause only as text. A refusal or a full bucket is not among these.
_TRANSIENT = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|NETWORK_CONNECTION"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (408|429|500|502|503|504)\))"
)
_patience = ContextVar("patience", default=0.0)


@contextmanager
def waiting_out_outages(seconds: float = LONGEST_OUTAGE_SECONDS) -> Iterator[None]:
    """Applies to this thread. Outside such a block, an outage is an error at once."""
    token = _patience.set(seconds)
    try:
        yield
    finally:
        _patience.reset(token)


def retried[T](operation: Callable[[], T]) -> T:
    deadline, pause = time.monotonic() + _patience.get(), 0.5
    while True:
        try:
            return operation()
        except OSError as error:
            if time.monotonic() >= deadline or not _TRANSIENT.search(str(error)):
                raise
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
