"""All that alarms need of many answers, in bounded room. Two summaries add up to one."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from defectfarm.registry.predictor import Signals

_MOST_SUSPECTS = 500
_MOST_BLOCKS = 1000


class Suspect(NamedTuple):
    """A defect that may be of a new kind."""

    signature: str
    block: str
    label: str
    row: int = 0
    """In the source that was classified."""


def sampled(suspects: Iterable[Suspect]) -> list[Suspect]:
    """By a hash, so that a sample of samples is as fair as one of the whole."""
    by_hash = sorted(suspects, key=lambda one: zlib.crc32(f"{one.signature}{one.block}".encode()))
    return by_hash[:_MOST_SUSPECTS]


class Summary(BaseModel):
    images: int = 0
    marked: int = 0
    classes: Counter[str] = Counter()
    brightness: float = 0
    detail: float = 0
    """These two are sums."""
    blocks: Counter[str] = Counter()
    """Images by wafer or group, where one is named."""
    suspects: int = 0
    sample: list[Suspect] = []

    def add(
        self, answer: Mapping[str, Any], signals: Signals, block: str, frame: str, row: int = 0
    ) -> None:
        self.images += 1
        self.marked += answer["review"]
        self.classes[answer["label"]] += 1
        self.brightness += signals.brightness
        self.detail += signals.detail
        if block and (block in self.blocks or len(self.blocks) < _MOST_BLOCKS):
            self.blocks[block] += 1
        if signals.signature is not None:
            self.suspects += 1
            self.sample.append(Suspect(signals.signature, block or frame, answer["label"], row))
            if len(self.sample) > 2 * _MOST_SUSPECTS:
                self.sample = sampled(self.sample)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        whole = cls()
        for part in parts:
            for name, value in part:
                setattr(whole, name, getattr(whole, name) + value)
            if len(whole.sample) > _MOST_SUSPECTS:
                whole.sample = sampled(whole.sample)
        return whole

    def block_size(self, unless_named: float) -> float:
        """That of the block which a random defect is in."""
        squares = sum(count**2 for count in self.blocks.values())
        return (squares + (self.images - self.blocks.total()) * unless_named) / self.images
