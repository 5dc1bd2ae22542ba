"""The predictors that a replica has loaded. They follow promotions by themselves."""

import time

from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor

_SECONDS_BETWEEN_LOOKS = 1


class Library:
    def __init__(self) -> None:
        self._loaded: dict[str, tuple[Predictor, float]] = {}

    def predictor(self, name: str) -> Predictor:
        predictor, looked_at = self._loaded.get(name, (None, 0.0))
        if predictor is None or time.monotonic() - looked_at > _SECONDS_BETWEEN_LOOKS:
            bundle = Bundle.open(name)
            if predictor is None or predictor.record.version != bundle.record.version:
                predictor = Predictor(bundle, threads=1)
            self._loaded[name] = predictor, time.monotonic()
        return predictor
