"""The predictors that a replica has loaded. They follow promotions without holding up a request."""

import logging
from contextlib import suppress
from functools import lru_cache

import ray

from defectfarm.errors import NotFoundError, UnavailableError, UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor

_PINNED_VERSIONS = 8


class LoadedModels:
    def __init__(self) -> None:
        self.current: dict[str, Predictor] = {}
        self.is_ready = False
        """There is a model, and each one has a version that loads."""
        self._load = lru_cache(_PINNED_VERSIONS)(self._read)

    def refresh(self) -> None:
        """If the workspace is out of reach, what is loaded goes on serving."""
        with suppress(UserError):
            names = Bundle.names()
            for name in names:
                with suppress(UserError):
                    self._follow(name)
            for name in self.current.keys() - set(names):
                del self.current[name]
                self._load.cache_clear()
            self.is_ready = bool(names) and all(name in self.current for name in names)

    def predictor(self, name: str, version: str | None = None) -> Predictor:
        """It may read the workspace, so call it off the event loop."""
        current = self.current.get(name) or self._follow(name)
        return current if version in (None, current.record.version) else self._load(name, version)

    def _follow(self, name: str) -> Predictor:
        """The newest version that loads. A broken one leaves the one before it serving."""
        cause: UserError = NotFoundError("it has no version")
        for version in reversed(Bundle.standing_versions(name)):
            if (loaded := self.current.get(name)) and loaded.record.version == version:
                return loaded
            try:
                self.current[name] = self._load(name, version)
                return self.current[name]
            except UserError as error:
                _warn_once(str(cause := error))
        raise UnavailableError(f"No version of {name} loads: {cause}")

    @staticmethod
    def _read(name: str, version: str | None) -> Predictor:
        return Predictor.open(Bundle.open(name, version), threads=1, gpu=bool(ray.get_gpu_ids()))


@lru_cache(256)
def _warn_once(message: str) -> None:
    logging.getLogger("ray.serve").error(message)
