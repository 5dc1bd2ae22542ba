"""Runs a predictor over a source of images."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from multiprocessing.pool import ThreadPool
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from defectfarm.data.defects import positions, view_column
from defectfarm.data.frames import read_ahead, read_frame
from defectfarm.data.images import Frame
from defectfarm.data.ingest.memory import as_frame
from defectfarm.data.ingest.sources import Source
from defectfarm.data.preprocessing import MAIN_VIEW, Position, Preprocessing
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Answers, Crop, Predictor, cropped, named
from defectfarm.workspace.machine import cores

ROWS_WORTH_RAY = 20_000
_FEWEST_A_THREAD, _MOST_A_THREAD = 8, 256


Answered = tuple[pd.DataFrame, Answers]
"""Some of a source's rows, with an answer for each."""


def rows_to_answer(source: Source, position: Position | None) -> pd.DataFrame:
    table = source.with_images()
    if table.empty:
        raise UserError("Nothing was predicted: no defect has an image.")
    if position is None:
        return table
    return table.fillna({"pixel_x": position[0], "pixel_y": position[1]})


def frames_in_memory(source: Source, bundle: Bundle) -> dict[str, Frame]:
    """By path. A wrong type or shape is the caller's mistake, so it stops the whole call."""
    frames = {}
    for path, (origin, image) in source.in_memory().items():
        try:
            frames[path] = as_frame(image, bundle.record.preprocessing.levels)
        except UserError as error:
            raise type(error)(f"An image cannot be used ({origin}): {error}.") from error
    return frames


def in_parts(table: pd.DataFrame, size: int) -> Iterator[pd.DataFrame]:
    return (table[start:][:size] for start in range(0, len(table), size))


def answer_here(
    bundle: Bundle, table: pd.DataFrame, held: Mapping[str, Frame] = {}
) -> Iterator[Answered]:
    """Each core takes whole parts, as small images are too quick to share out one by one."""
    threads = min(cores(), len(table) // _FEWEST_A_THREAD + 1)
    predictor = Predictor.open(bundle, threads=cores() // threads)
    parts = list(in_parts(table, min(_MOST_A_THREAD, len(table) // threads + 1)))
    with threadpool_limits(1), ThreadPool(threads) as pool:
        answers = pool.imap(partial(answer_rows, predictor, held=held), parts)
        yield from zip(parts, answers, strict=True)


def file_columns(further_views: Sequence[str]) -> list[str]:
    """The path and the page of each view."""
    views = (MAIN_VIEW, *further_views)
    return [view_column(name, view) for view in views for name in ("path", "page")]


def _crops(
    cut: Preprocessing,
    files: Sequence[Any],
    places: list[Position | None],
    held: Mapping[str, Frame],
) -> list[Crop | UserError]:
    frame, *others = (
        held[path] if path in held else read_frame(path, page).frame
        for path, page in batched(files, 2)
    )
    further = dict(zip(cut.further_views, others, strict=True))
    return cropped(cut, frame, places, further)


def crops_of(
    cut: Preprocessing, rows: pd.DataFrame, held: Mapping[str, Frame] = {}
) -> list[Crop | UserError]:
    """`held` stands in for files."""
    columns = file_columns(cut.further_views)
    read_ahead(path for column in columns[::2] for path in rows[column].tolist())
    places = positions(rows)
    crops: list[Crop | UserError] = [UserError(problem) for problem in rows.problem.tolist()]
    for files, numbers in rows.groupby(columns).indices.items():
        if usable := [number for number in numbers if not str(crops[number])]:
            try:
                found = _crops(cut, files, [places[number] for number in usable], held)
            except UserError as error:
                found = [error.detached()] * len(usable)
            for number, crop in zip(usable, found, strict=True):
                crops[number] = crop
    return crops


def answer_rows(
    predictor: Predictor, rows: pd.DataFrame, held: Mapping[str, Frame] = {}
) -> Answers:
    """A row that cannot be read gets an `error` and no label."""
    answers = predictor.answers(crops_of(predictor.record.preprocessing, rows, held))
    asked = zip(rows.image.tolist(), rows.page.tolist(), positions(rows), answers, strict=True)
    return [
        named(name, place, {"page": page} | answer if page else answer)
        for name, page, place, answer in asked
    ]
