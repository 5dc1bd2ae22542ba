"""What the page shows of one defect."""

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.active.spatial import WaferMap
from defectfarm.console.campaign import Campaign
from defectfarm.data import images
from defectfarm.data.defects import inspection_keys, positions
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.data.visibility import visible
from defectfarm.reports.page import COLOURS, Picture
from defectfarm.reports.wafer_map import Outline, wafer_map

_MAPPED = 2000


class Cards:
    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self._table = campaign, campaign.dataset.table
        # A person sees every view, even those that the model does not take.
        views = {"views": tuple(campaign.dataset.record.views)}
        self._preprocessing = campaign.job.preprocessing(campaign.dataset).model_copy(update=views)
        self._pixels = campaign.dataset.pixels(self._preprocessing)
        self._read_frame = campaign.dataset.frame_reader()
        self._wafers = WaferMap.of(self._table)
        placed, unit = self._wafers.places[self._wafers.wafers >= 0], campaign.dataset.record.unit
        self._outline = cache(partial(Outline.of, places=placed, unit=unit))

    def card(self, row: int) -> dict[str, Any]:
        campaign, defect = self._campaign, self._table.iloc[row]
        labels, purpose = campaign.log.labels, campaign.purpose(row)
        similar = campaign.selection.similar.get(row, [])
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
            "views": [
                {"name": view, "crop": self._address(row, place)}
                for place, view in enumerate(self._preprocessing.views)
                if place
            ],
            "window": window._asdict(),
            "similar": [
                {"crop": self._address(r), "label": labels[r]} for r in similar if labels[r]
            ],
            "map": self._map(row),
        }

    def crop(self, row: int) -> bytes:
        """With its views side by side."""
        return images.encode(self._preprocessing.side_by_side(self._pixels[row]))

    def frame(self, row: int) -> bytes:
        """At its own size, and in the grey levels that the model sees, if those are visible."""
        frame = self._preprocessing.to_8_bits(self._read_frame(row, MAIN_VIEW))
        return images.encode(visible(frame, self._preprocessing.border.inside(frame)))

    def _address(self, row: int, view: int = 0) -> str:
        crop = self._preprocessing.by_view(self._pixels[row])[view]
        return Picture.of_pixels(visible(crop), "").address

    def _map(self, row: int) -> dict[str, Any] | None:
        wafers, labels = self._wafers, self._campaign.log.labels
        if wafers.wafers[row] < 0:
            return None
        others = np.flatnonzero(wafers.wafers == wafers.wafers[row])
        others = others[:: 1 + len(others) // _MAPPED]
        is_open = self._table.split.array[others] != "test"
        classes = pd.Series(np.where(is_open, labels[others], ""), dtype=str)
        name = inspection_keys(self._table[row : row + 1]).iloc[0]
        colours = dict(zip(self._campaign.log.classes, COLOURS, strict=False))
        outline = self._outline(self._table.geometry.iat[row])
        ring = wafers.places[row, 0], wafers.places[row, 1], 0
        drawn = wafer_map(outline, wafers.places[others], classes, colours, name, [ring])
        return {"wafer": name, "picture": drawn.address}
