"""Runs a predictor over a source of images, or over a stored data set to score it."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from defectfarm.data.datasets import Dataset, Rows
from defectfarm.data.frames import read_frame
from defectfarm.data.preprocessing import Position
from defectfarm.data.sources import Source, positions
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import scores
from defectfarm.registry.bundles import ModelCard
from defectfarm.registry.predictor import Answers, Crop, Predictor, named

ROWS_WORTH_RAY = 20_000
_ROWS_AT_ONCE = 1024


Answered = tuple[pd.DataFrame, Answers]
"""Some of a source's rows, with an answer for each."""


def rows_to_answer(source: Source, position: Position | None) -> pd.DataFrame:
    table = source.with_images()
    if table.empty:
        raise UserError("Nothing was predicted: no defect has an image.")
    if position is None:
        return table
    return table.fillna({"pixel_x": position[0], "pixel_y": position[1]})


def tallied(
    parts: Iterable[Answered], write: Callable[[pd.DataFrame, Answers], None], listed: bool
) -> dict[str, Any]:
    """Passes each part on as it comes, and counts the answers."""
    kept, problems, marked, classes = [], [], 0, Counter[str]()
    for rows, answers in parts:
        write(rows, answers)
        kept += answers if listed else []
        problems += [
            f"{o}: {a['error']}" for o, a in zip(rows.origin, answers, strict=True) if "error" in a
        ]
        marked += sum(answer["review"] for answer in answers)
        classes.update(answer["label"] for answer in answers if answer["label"] is not None)
    counts = {"rows": classes.total() + len(problems), "classes": dict(sorted(classes.items()))}
    return (
        counts
        | {"review": marked, "problems": problems}
        | ({"predictions": kept} if listed else {})
    )


def in_parts(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (table[start:][:_ROWS_AT_ONCE] for start in range(0, len(table), _ROWS_AT_ONCE))


def answer_here(predictor: Predictor, table: pd.DataFrame) -> Iterator[Answered]:
    return ((rows, answer_rows(predictor, rows)) for rows in in_parts(table))


def answer_rows(predictor: Predictor, rows: pd.DataFrame, threads: int | None = None) -> Answers:
    """A row that cannot be read gets an `error` and no label."""
    places, by_frame = positions(rows), rows.groupby(["path", "page"]).indices
    crops: list[Crop | UserError] = [UserError(problem) for problem in rows.problem]

    def cut(frames: Iterable[tuple[tuple[str, int], Rows]]) -> None:
        for (path, page), numbers in frames:
            if usable := [number for number in numbers if not str(crops[number])]:
                try:
                    found = predictor.crops(
                        read_frame(path, page).frame, [places[n] for n in usable]
                    )
                except UserError as error:
                    found = [error] * len(usable)
                for number, crop in zip(usable, found, strict=True):
                    crops[number] = crop

    # A new thread would have to walk a stack from its first page.
    if threads == 1 or rows.page.any():
        cut(by_frame.items())
    else:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(cut, ([frame] for frame in by_frame.items())))
    asked = zip(rows.image, rows.page, places, predictor.answers(crops), strict=True)
    return [
        named(name, place, {"page": page} | answer if page else answer)
        for name, page, place, answer in asked
    ]


def evaluate(predictor: Predictor, dataset: Dataset, split: str) -> dict[str, Any]:
    rows = dataset.labelled(split)
    if not len(rows):
        raise UserError(f"{dataset.title} has no labelled images in a split named {split!r}.")
    pixels = dataset.pixels(predictor.record.preprocessing)
    parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
    answers = [answer for part in parts for answer in predictor.predict(pixels[part])]
    guesses = [answer.label for answer in answers]
    return {
        "dataset": dataset.title,
        "split": split,
        "images": len(rows),
        "metrics": scores_by_name(predictor.record, dataset, split, guesses),
        "review_share": float(np.mean([answer.review for answer in answers])),
    }


def scores_by_name(
    card: ModelCard, dataset: Dataset, split: str, guesses: list[str]
) -> dict[str, float]:
    """A class that the model does not know counts as an error."""
    truth = [card.class_of(label) for label in dataset.table.label.iloc[dataset.labelled(split)]]
    classes, codes = np.unique(truth + guesses, return_inverse=True)
    return scores(codes[: len(truth)], codes[len(truth) :], len(classes))
