"""Shows how far long work has come: as a bar on a terminal, and as plain lines in a log."""

import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from defectfarm.workspace.outputs import CLEAR_LINE, say

_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = (5, 300)
_BAR_COLUMNS = 24


class Progress:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, clock()
        self._first: tuple[str, float, float] | None = None
        self._said, self._said_at, self._is_drawn = "", 0.0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_drawn:
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)

    def show(self, message: str, share: float | None = None, stage: str = "") -> None:
        """`share` is of the `stage`, whose pace so far gives the time left."""
        elapsed = self._clock() - self._began
        left = self._time_left(stage, share, elapsed)
        if elapsed < _QUIET_SECONDS:
            return
        text = message if share is None else f"{share:.0%}{left} | {message}"
        # A night's log stays short: the longer the work, the rarer the lines.
        shortest, longest = _SECONDS_BETWEEN_LINES
        is_due = elapsed - self._said_at >= min(max(elapsed / 10, shortest), longest)
        stamp = f"[{elapsed // 60:.0f}:{elapsed % 60 // 1:02.0f}]"
        if sys.stderr.isatty():
            bar = (
                "" if share is None else ("█" * int(share * _BAR_COLUMNS)).ljust(_BAR_COLUMNS, "░")
            )
            line = " ".join(filter(None, [stamp, bar, text]))
            columns, self._is_drawn = shutil.get_terminal_size().columns, True
            print(CLEAR_LINE + line[: columns - 1], end="", file=sys.stderr, flush=True)
        elif is_due and text != self._said:
            say(f"{stamp} {text}")
            self._said, self._said_at = text, elapsed

    def _time_left(self, stage: str, share: float | None, elapsed: float) -> str:
        if share is None:
            return ""
        if self._first is None or self._first[0] != stage or share < self._first[1]:
            self._first = stage, share, elapsed
        _, first_share, first_elapsed = self._first
        if share == first_share:
            return ""
        seconds = (elapsed - first_elapsed) * (1 - share) / (share - first_share)
        return f", about {_span(seconds)} left"


def _span(seconds: float) -> str:
    if seconds > 7200:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"


def with_progress[Part](
    parts: Iterable[Part], total: int, verb: str, count: Callable[[Part], int]
) -> Iterator[Part]:
    """Passes on `parts`, whose counts add up to `total` images."""
    with Progress() as progress:
        done = 0
        for part in parts:
            done += count(part)
            progress.show(f"{verb} {done:,} of {total:,} images", done / total)
            yield part
