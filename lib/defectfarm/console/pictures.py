"""A data set's defects as people see them: real pixels, cut from the stored frames."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.active.spatial import WaferMap
from defectfarm.console.event_log import EventLog
from defectfarm.data import images
from defectfarm.data.defects import defect_names, inspection_keys, positions
from defectfarm.data.preprocessing import MAIN_VIEW, Pixels, Preprocessing
from defectfarm.data.store.datasets import Dataset
from defectfarm.data.visibility import visible
from defectfarm.errors import NotFoundError
from defectfarm.reports.page import COLOURS, Picture
from defectfarm.reports.wafer_map import Outline, wafer_map

_TILE, _LARGEST_CROP = 256, 1024
_MAPPED = 2000
_SHARDS_AT_ONCE = 4


class Pictures:
    def __init__(self, dataset: Dataset, cut: Preprocessing) -> None:
        self._table, self._unit = dataset.table, dataset.record.unit
        # A person sees every view, even those that the model does not take.
        self._cut = cut.model_copy(update={"views": tuple(dataset.record.views)})
        self._read = dataset.frame_reader()
        self._wafers = cache(partial(WaferMap.of, self._table))
        self._outline = cache(self._outline_of)

    def crops(self, row: int, views: Sequence[str] | None = None) -> list[Pixels]:
        """Of each view, at the frame's own scale."""
        cut = self._cut.model_copy(update={"views": views}) if views else self._cut
        further = {view: self._read(row, view) for view in cut.further_views}
        [position] = positions(self._table[row : row + 1])
        return [*map(visible, cut.patches(self._read(row, MAIN_VIEW), position, further))]

    def tiles(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        defects = self._table.iloc[list(rows)]
        places = positions(defects)

        def of_shard(numbers: Sequence[int]) -> dict[int, str]:
            frames = ((n, self._read(rows[n], MAIN_VIEW)) for n in numbers)
            return {n: _address(visible(own.patches(f, places[n])[0]), _TILE) for n, f in frames}

        own = self._cut.model_copy(update={"views": (MAIN_VIEW,)})
        with ThreadPoolExecutor(_SHARDS_AT_ONCE) as threads:
            parts = threads.map(of_shard, defects.groupby("shard").indices.values())
            found = {number: address for part in parts for number, address in part.items()}
        named = enumerate(zip(defects.id.tolist(), defect_names(defects), strict=True))
        return [{"id": id_, "name": name, "crop": found[n]} for n, (id_, name) in named]

    def in_full(self, row: int, log: EventLog) -> dict[str, Any]:
        defect = self._table[row : row + 1]
        size = np.broadcast_to(0, (defect.height.iat[0], defect.width.iat[0]))
        crops = zip(self._cut.views, self.crops(row), strict=True)
        return {
            "id": defect.id.iat[0],
            "name": defect_names(defect)[0],
            "views": [
                {"name": view, "crop": _address(crop, _LARGEST_CROP)} for view, crop in crops
            ],
            "size": size.shape[::-1],
            "window": self._cut.window(size, positions(defect)[0])._asdict(),
            "map": self._map(row, log),
        }

    def frame(self, row: int, view: str = MAIN_VIEW) -> bytes:
        """At its own size, and in the grey levels that the model sees, if those are visible."""
        if view not in self._cut.views:
            raise NotFoundError(f"There is no view {view!r}.")
        frame = self._cut.to_8_bits(self._read(row, view))
        return images.encode(
            visible(frame, self._cut.border.inside(frame) if view == MAIN_VIEW else None)
        )

    def _map(self, row: int, log: EventLog) -> dict[str, str] | None:
        wafers = self._wafers()
        if wafers.wafers[row] < 0:
            return None
        others = np.flatnonzero(wafers.wafers == wafers.wafers[row])
        others = others[:: 1 + len(others) // _MAPPED]
        name = inspection_keys(self._table[row : row + 1]).iloc[0]
        colours = dict(zip(log.keys, COLOURS, strict=False))
        colours.pop("", None)
        ring = wafers.places[row, 0], wafers.places[row, 1], 0
        outline, classes = (
            self._outline(self._table.geometry.iat[row]),
            pd.Series(log.labels[others], dtype=str),
        )
        drawn = wafer_map(outline, wafers.places[others], classes, colours, name, [ring])
        return {"wafer": name, "picture": drawn.address}

    def _outline_of(self, geometry: str) -> Outline:
        wafers = self._wafers()
        return Outline.of(geometry, wafers.places[wafers.wafers >= 0], self._unit)


def _address(crop: Pixels, largest: int) -> str:
    if max(crop.shape) > largest:
        (image := images.to_pillow(crop)).thumbnail((largest, largest))
        crop = np.atleast_3d(np.asarray(image))
    return Picture.of_pixels(crop, "").address
