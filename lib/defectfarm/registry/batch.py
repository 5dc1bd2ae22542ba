"""Runs a predictor over a source of images, or over a stored data set to score it."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from defectfarm.data import images
from defectfarm.data.datasets import Dataset
from defectfarm.data.preprocessing import Position
from defectfarm.data.sources import Source, positions, read_image_file
from defectfarm.errors import UserError
from defectfarm.evaluation.metrics import scores
from defectfarm.registry.predictor import Crop, Predictor, named

_ROWS_AT_ONCE = 1024


def predict_source(predictor: Predictor, source: Source) -> Iterator[dict[str, Any]]:
    """One answer a row, in order. A row that cannot be read gets an `error` and no label."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(source.table), _ROWS_AT_ONCE):
            table = source.table.iloc[start : start + _ROWS_AT_ONCE]
            places, files = positions(table), table.groupby("path").indices
            wanted = [[places[row] for row in rows] for rows in files.values()]
            results = pool.map(_crops, [predictor] * len(files), files, wanted)
            crops: dict[int, Crop | UserError] = {}
            for rows, found in zip(files.values(), results, strict=True):
                crops |= zip(rows, found, strict=True)
            ordered = [crops[row] for row in range(len(table))]
            answers = predictor.answers(ordered)
            for name, place, answer in zip(table.image, places, answers, strict=True):
                yield named(name, place, answer)


def _crops(
    predictor: Predictor, path: str, places: list[Position | None]
) -> list[Crop | UserError]:
    try:
        frame = images.decode(read_image_file(path))
    except UserError as error:
        return [error] * len(places)
    return predictor.crops(frame, places)


def evaluate(predictor: Predictor, dataset: Dataset, split: str) -> dict[str, Any]:
    """A class that the model does not know counts as an error."""
    rows = dataset.labelled(split)
    if not len(rows):
        raise UserError(f"{dataset.title} has no labelled images in a split named {split!r}.")
    pixels = dataset.pixels(predictor.record.preprocessing)
    parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
    answers = [answer for part in parts for answer in predictor.predict(pixels[part])]
    names = [
        *map(predictor.record.class_of, dataset.table.label.iloc[rows]),
        *(answer.label for answer in answers),
    ]
    classes, codes = np.unique(names, return_inverse=True)
    return {
        "dataset": dataset.title,
        "split": split,
        "images": len(rows),
        "metrics": scores(codes[: len(rows)], codes[len(rows) :], len(classes)),
        "review_share": float(np.mean([answer.review for answer in answers])),
    }
