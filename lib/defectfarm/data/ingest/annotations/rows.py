"""Annotated frames as a source's rows: one for each mark, and one for a frame with none."""

from bisect import bisect
from collections.abc import Sequence
from math import floor, isclose
from typing import NamedTuple

import pandas as pd

from defectfarm.data.defects import METADATA
from defectfarm.data.frames import content_hash, frame_size
from defectfarm.data.ingest.annotations.frames import SHARES, AnnotatedFrame
from defectfarm.data.ingest.names import GOOD, means_no_defect
from defectfarm.data.ingest.tree import Tree, examples
from defectfarm.errors import UserError

_SAME_SHAPE = 0.02


class _Row(NamedTuple):
    frame: AnnotatedFrame
    label: str = ""
    problem: str = ""
    size: tuple[int, int] = (0, 0)
    box: tuple[float, ...] = ()
    """Centre and size, in pixels."""


def as_rows(frames: Sequence[AnnotatedFrame], tree: Tree) -> pd.DataFrame:
    """As text, like a manifest's."""
    labels = {label for frame in frames for label, *_ in frame.marks}
    good = next((label for label in sorted(labels) if label.casefold() == GOOD), GOOD)
    rows = [row for frame in frames for row in _rows(frame, tree, good, bool(labels))]
    sizes = ((row.frame, row.size) for row in rows if row.box)
    if scaled := {f.image: None for f, size in sizes if f.size not in (size, SHARES, (0, 0))}:
        tree.notes.append(f"these were annotated at another size, and scaled: {examples(scaled)}")
    return pd.DataFrame(
        [
            (
                row.frame.image or row.frame.name or row.frame.file,
                row.label,
                row.frame.split,
                *(str(min(floor(row.box[n]), row.size[n] - 1)) if row.box else "" for n in (0, 1)),
                *([str(round(side)) for side in row.box[2:]] or ["", ""]),
                f"{tree.root / row.frame.file}" + f", {row.frame.name}" * bool(row.frame.name),
                row.problem,
            )
            for row in _with_borrowed_positions(rows)
        ],
        columns=[
            *("image", "label", "split", "pixel_x", "pixel_y"),
            *(f"{METADATA}box_width", f"{METADATA}box_height", "origin", "problem"),
        ],
        dtype=str,
    )


def _rows(frame: AnnotatedFrame, tree: Tree, good: str, has_positions: bool) -> list[_Row]:
    try:
        if frame.problem:
            raise UserError(frame.problem)
        size = frame_size(f"{tree.root}/{frame.image}") if has_positions else (0, 0)
        if frame.marks:
            return _of_marks(frame, size)
        if len(tags := sorted(set(frame.tags))) > 1:
            raise UserError(f"the frame has several labels: {', '.join(tags)}")
        return [_Row(frame, tags[0] if tags else good * frame.is_done, size=size)]
    except UserError as error:
        return [_Row(frame, problem=str(error))]


def _of_marks(frame: AnnotatedFrame, size: tuple[int, int]) -> list[_Row]:
    said = frame.size if all(side > 0 for side in frame.size) else size
    across, down = size[0] / said[0], size[1] / said[1]
    if said != SHARES and not isclose(across, down, rel_tol=_SAME_SHAPE):
        raise UserError(
            f"it was annotated at {said[0]:g} × {said[1]:g} px, and is {size[0]} × {size[1]} px "
            "when upright, so it has been turned or cut since"
        )
    rows = []
    for label, x, y, width, height in frame.marks:
        box = x * across, y * down, width * across, height * down
        if not label.strip():
            rows.append(_Row(frame, problem="a shape has no label"))
        elif 0 <= box[0] <= size[0] and 0 <= box[1] <= size[1] and all(abs(n) < 1e9 for n in box):
            rows.append(_Row(frame, label.strip(), "", size, box))
        else:
            rows.append(
                _Row(frame, problem=f"a {label} is outside the {size[0]} × {size[1]} frame")
            )
    return rows


def _with_borrowed_positions(rows: list[_Row]) -> list[_Row]:
    """A good frame takes the position of some defect, so that positions tell nothing of classes.

    It takes the one that follows it by a hash, which adding other frames seldom changes.
    """
    lenders = sorted(
        (_hash(f"{row.frame.image} {row.box}"), row.box[0] / row.size[0], row.box[1] / row.size[1])
        for row in rows
        if row.box
    )

    def placed(row: _Row) -> _Row:
        _, x, y = lenders[bisect(lenders, (_hash(row.frame.image),)) % len(lenders)]
        return row._replace(box=(x * row.size[0], y * row.size[1]))

    return [
        placed(row) if lenders and not row.box and means_no_defect(row.label) else row
        for row in rows
    ]


def _hash(text: str) -> int:
    return int(content_hash(text.encode()), 16)
