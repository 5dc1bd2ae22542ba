"""Requests that try to hold a replica's memory or its places."""

import gc
import io
import weakref

import numpy as np
import pytest
import requests
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from defectfarm import api
from defectfarm.data import images
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor, cropped
from defectfarm.serving.service import _cropped, with_places
from tests.benchmarks.load import while_uploads_stall


def truncated_png(side):
    Image.new("L", (side, side)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()[:-200]


def test_failed_decodes_count_against_the_requests_pixels(address):
    files = [("file", truncated_png(8192))] * 6
    reply = requests.post(f"{address}/v1/models/wafers/predict", files=files).json()
    assert ["damaged" in answer["error"] for answer in reply["predictions"]] == [1, 1, 1, 1, 0, 0]


@pytest.fixture
def decoded_images():
    """Those that are alive. The garbage collector is off, as it seldom runs in a replica."""
    gc.collect()
    gc.disable()
    yield lambda: [o for o in gc.get_objects() if type(o) is PngImageFile and o.width == 1000]
    gc.enable()


def test_a_failed_decode_is_freed_at_once(promoted, tmp_path, decoded_images):
    (tmp_path / "a.png").write_bytes(content := truncated_png(1000))
    assert "damaged" in api.predict("wafers", tmp_path)["problems"][0]
    [upload] = with_places([("a", content)], [])
    [error], _ = _cropped(Predictor.open(Bundle.open("wafers")), upload, images.MAX_PIXELS)
    assert "damaged" in str(error)
    assert decoded_images() == []


def test_neither_a_crop_nor_a_refusal_keeps_its_frame(promoted):
    predictor, frame = Predictor.open(Bundle.open("wafers")), np.zeros((500, 500, 1), np.uint8)
    unscaled = predictor.record.preprocessing.model_copy(update={"size": 64, "channels": 1})
    kept = [
        unscaled.apply(frame, (250, 250)),
        *cropped(predictor.record.preprocessing, frame, [None]),
    ]
    alive = weakref.ref(frame)
    del frame
    assert (len(kept), alive()) == (2, None)


def test_stalled_uploads_keep_out_neither_health_checks_nor_predictions(address, defect):
    assert while_uploads_stall(address, *defect) == [200, 200, 200]
