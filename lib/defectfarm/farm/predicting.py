"""Spreads the predictions of a large source over the cluster's free CPUs, or its free GPUs."""

import os
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import ray

from defectfarm.farm.actors import fetch
from defectfarm.farm.startup import ray_session
from defectfarm.registry.batch import Answered, answer_rows, file_columns, in_parts
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import ONNX, Answers, Predictor
from defectfarm.registry.runtime import LARGE_MODEL_BYTES, can_use_a_gpu
from defectfarm.workspace.storage import Location

_ROWS_A_TASK = 1024
_GPUS_A_TASK = 0.25
_NEEDED = ["image", "pixel_x", "pixel_y", "problem"]


def answer_on_ray(bundle: Bundle, table: pd.DataFrame) -> Iterator[Answered]:
    """In order, with few parts under way at once. What no worker can do is done here."""

    def finished(rows: pd.DataFrame, task: Any) -> Answered:
        answers = task and fetch(task)
        return rows, answers or answer_rows(_predictor(bundle.folder, 0, False), rows)

    with ray_session():
        free = ray.available_resources()
        cpus, gpus = int(free.get("CPU", 0)), _gpus_a_task(bundle, free.get("GPU", 0))
        # Ray would otherwise start a process, and load the model, for each task on a GPU.
        remote = ray.remote(num_gpus=gpus, max_calls=0)(_answer)
        under_way: deque[tuple[pd.DataFrame, Any]] = deque()
        for rows in in_parts(table, _ROWS_A_TASK):
            # A slice would carry the whole table's text with it.
            needed = rows[
                _NEEDED + file_columns(bundle.record.preprocessing.further_views)
            ].to_dict("list")
            under_way.append((rows, cpus and remote.remote(bundle.folder, os.getcwd(), needed)))  # noqa: PTH109
            if len(under_way) > 2 * cpus:
                yield finished(*under_way.popleft())
        while under_way:
            yield finished(*under_way.popleft())


def _gpus_a_task(bundle: Bundle, free: float) -> float:
    """A small model is quicker than decoding its images, so it does better on every CPU."""
    is_possible = free >= _GPUS_A_TASK and can_use_a_gpu()
    if not is_possible or bundle.record.is_int8:
        return 0
    is_large = bundle.record.teacher or len(bundle.read(ONNX)) > LARGE_MODEL_BYTES
    return _GPUS_A_TASK if is_large else 0


def _answer(bundle: Location, folder: str, columns: dict[str, list[Any]]) -> Answers | None:
    """None from a node that cannot see the model or the images."""
    rows = pd.DataFrame(columns)
    for name in (name for name in columns if name.startswith("path")):
        rows[name] = [str(Path(folder, path)) for path in columns[name]]
    if not bundle.exists() or not any(map(os.path.isfile, rows.path)):
        return None
    return answer_rows(_predictor(bundle, 1, bool(ray.get_gpu_ids())), rows)


@lru_cache(1)
def _predictor(folder: Location, threads: int, gpu: bool) -> Predictor:
    return Predictor.open(Bundle.load(folder), threads, gpu)
