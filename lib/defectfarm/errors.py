"""Faults that the user can put right. They are shown as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Bad input, named with its cause."""

    def detached(self) -> "UserError":
        """A copy that is safe to keep. A traceback would hold on to every image in its frames."""
        return type(self)(*self.args)


class NotFoundError(UserError):
    """A data set, run or model that the workspace does not hold."""


class LimitError(UserError):
    """Input past a stated limit."""


class StorageError(UserError):
    """The workspace or an output folder is full, read-only or out of reach."""


class NoRoomError(UserError):
    """The cluster gave no place to a worker in the time allowed."""


class UnavailableError(UserError):
    """A model exists, and no version of it loads."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else the first few."""
    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "There are none yet."
    return f"Known: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
