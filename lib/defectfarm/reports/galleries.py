"""A data set's defects as tiles that enlarge to their original pixels."""

from collections.abc import Sequence
from dataclasses import replace

from defectfarm.data.defects import positions
from defectfarm.data.preprocessing import MAIN_VIEW, Preprocessing
from defectfarm.data.store.datasets import Dataset, Rows
from defectfarm.data.visibility import visible
from defectfarm.reports.page import Gallery, Picture

_LARGEST = 512
"""Of a larger frame, this many pixels around the defect are kept."""


def defect_gallery(
    dataset: Dataset, cut: Preprocessing, rows: Rows, captions: Sequence[str]
) -> Gallery:
    read, places = dataset.frame_reader(), positions(dataset.table.iloc[rows])
    pictures = {}
    for number in rows.argsort().tolist():  # in their stored order, so that a shard is read once
        frames = {view: read(int(rows[number]), view) for view in (MAIN_VIEW, *cut.further_views)}
        crop = cut.apply(frame := frames[MAIN_VIEW], places[number], frames)
        left, top, width, height = cut.window(frame, places[number])
        down, across = _around(top, height, len(frame)), _around(left, width, frame.shape[1])
        original = Picture.of_pixels(visible(cut.to_8_bits(frame[down, across])), "").address
        tile = Picture.of_pixels(cut.side_by_side(crop), captions[number])
        pictures[number] = replace(tile, original=original)
    return Gallery([pictures[number] for number in range(len(rows))])


def _around(first: int, side: int, whole: int) -> slice:
    start = max(min(first + (side - _LARGEST) // 2, whole - _LARGEST), 0)
    return slice(start, start + _LARGEST)
