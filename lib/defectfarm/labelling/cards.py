"""What the page shows of one defect."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from defectfarm.active.spatial import WaferMap
from defectfarm.data import images
from defectfarm.data.frames import unpack
from defectfarm.data.sources import positions
from defectfarm.data.splits import inspection_keys
from defectfarm.labelling.campaign import Campaign
from defectfarm.reports.page import Picture

_SHARDS_KEPT = 8
_MAPPED = 2000


class Cards:
    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self._table = campaign, campaign.dataset.table
        self._preprocessing = campaign.job.preprocessing(campaign.dataset)
        self._pixels = campaign.dataset.pixels(self._preprocessing)
        self._files = lru_cache(_SHARDS_KEPT)(campaign.dataset.files)
        self._wafers = WaferMap.of(self._table)

    def card(self, row: int) -> dict[str, Any]:
        campaign, defect = self._campaign, self._table.iloc[row]
        labels, purpose = campaign.ledger.labels, campaign.purpose(row)
        similar = campaign.advice.similar.get(row, [])
        position = positions(self._table[row : row + 1])[0]
        window = self._preprocessing.window(
            np.broadcast_to(0, (defect.height, defect.width)), position
        )
        return {
            "id": defect.id,
            "name": defect.image + (f", page {defect.page}" if defect.page else ""),
            "purpose": purpose,
            "label": labels[row],
            "suggestion": campaign.suggestion(row),
            "crop": self._address(row),
            "window": window._asdict(),
            "similar": [
                {"crop": self._address(r), "label": labels[r]} for r in similar if labels[r]
            ],
            "map": self._map(row),
        }

    def crop(self, row: int) -> bytes:
        return images.encode(self._pixels[row])

    def frame(self, row: int) -> bytes:
        """At its own size, and in the grey levels that the model sees."""
        defect = self._table.iloc[row]
        return images.encode(
            self._preprocessing.to_8_bits(unpack(self._files(defect.shard)[defect.frame]))
        )

    def _address(self, row: int) -> str:
        return Picture.of(self.crop(row), "png", "").address

    def _map(self, row: int) -> dict[str, Any] | None:
        wafers = self._wafers
        if wafers.wafers[row] < 0:
            return None
        others = wafers.places[wafers.wafers == wafers.wafers[row]]
        return {
            "wafer": inspection_keys(self._table[row : row + 1]).iloc[0],
            "place": wafers.places[row].tolist(),
            "others": others[:: 1 + len(others) // _MAPPED].round(3).tolist(),
            "limits": self._limits,
        }

    @cached_property
    def _limits(self) -> list[float]:
        return [float(np.nanmin(self._wafers.places)), float(np.nanmax(self._wafers.places))]
