"""Requests that wait while a replica is busy."""

import threading

import pytest

from defectfarm.data import images
from defectfarm.errors import UserError
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor, cropped
from defectfarm.serving.batching import Batcher


@pytest.mark.parametrize(("gpu", "batches"), [(True, [20]), (False, [1] * 20)])
def test_on_a_gpu_they_share_a_batch_and_each_gets_its_own_answer(
    promoted, defects, monkeypatch, gpu, batches
):
    monkeypatch.setenv("DEFECTFARM_PRETEND_GPUS", "1")
    predictor = Predictor.open(Bundle.open("wafers"), gpu=gpu)
    crops = [
        cropped(
            predictor.record.preprocessing, images.decode(row.file), [(row.pixel_x, row.pixel_y)]
        )
        for row in defects.head(20).itertuples()
    ]
    alone = [predictor.answers(crop)[0]["confidence"] for crop in crops]
    sizes, run, all_sent = [], predictor.model.run, threading.Event()
    monkeypatch.setattr(predictor.model, "run", lambda x: sizes.append(len(x)) or run(x))

    def bad_and_slow():
        all_sent.wait()
        raise UserError("damaged")

    batcher = Batcher()
    bad, abandoned = (batcher.submit(predictor, bad_and_slow, list) for _ in range(2))
    results = [batcher.submit(predictor, crop.copy, list) for crop in crops]
    abandoned.cancel()
    all_sent.set()
    assert [r.result()[0]["confidence"] for r in results] == pytest.approx(alone, abs=1e-5)
    assert (sizes, str(bad.exception())) == (batches, "damaged")
