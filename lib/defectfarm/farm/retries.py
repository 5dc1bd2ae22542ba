"""Lets Ray Train retry a worker that died, and not an error that would only come again.

Ray Train's controller imports this, so it stays clear of the rest of the package.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.train import UserCallback
from torch.distributed import DistError


class UnitError(Exception):
    """Its argument is what the unit's own code raised."""


@contextmanager
def own_errors_marked() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Gloo reports a lost peer as a plain RuntimeError.
        if isinstance(error, DistError) or "gloo/transport" in str(error):
            raise
        raise UnitError(error) from error


class StopOnOwnError(UserCallback):
    """An error in a callback ends the run, whatever retries are left."""

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, UnitError):
                raise error
