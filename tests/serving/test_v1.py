"""On real Ray Serve."""

import gzip
import io
import re
import subprocess
import sys
from collections import ChainMap

import numpy as np
import pytest
import requests
from PIL import Image

from defectfarm import api
from defectfarm.data import images
from defectfarm.models.registry import DETECTORS
from defectfarm.serving.settings import MAX_IMAGES
from defectfarm.web.bodies import MAX_BODY_BYTES
from tests.helpers import QUICK_COMPARISON, ROOT, run_inline, wait_for


def predict(address, *arguments, model="wafers", **options):
    return requests.post(f"{address}/v1/models/{model}/predict", *arguments, **options)


def test_a_body_and_a_form_get_the_answers_of_predict(address, defects, defect, manifest):
    expected = api.predict("wafers", manifest)["predictions"][:40]
    files = [("file", (name, file)) for name, file in zip(defects.image, defects.file, strict=True)]
    found = predict(
        address, files=files, data=defects[["pixel_x", "pixel_y"]].to_dict("list")
    ).json()
    [raw] = predict(address, defect[0], params=defect[1]).json()["predictions"]
    for ours, theirs in zip([raw, *found["predictions"]], [expected[0], *expected], strict=True):
        assert (ours["label"], ours["review"]) == (theirs["label"], theirs["review"])
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-4)
    assert [answer["image"] for answer in found["predictions"]] == defects.image.tolist()


def test_a_bad_image_or_place_fails_alone(address, defect):
    files = [("file", ("a.png", defect[0])), ("file", ("b.png", b"broken"))]
    places = {"pixel_x": [48, 500], "pixel_y": [48, 48]}
    for reply in (
        predict(address, files=files, data=places),
        predict(address, defect[0], params=places),
    ):
        good, bad = reply.json()["predictions"]
        assert (bool(good["label"]), bad["label"], bad["review"], bool(bad["error"])) == (
            True,
            None,
            True,
            True,
        )


def test_bad_requests_are_refused_with_their_cause(address, defect):
    image, place = defect
    Image.new("1", (9000, 9000)).save(huge := io.BytesIO(), "PNG")
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    for options, status, cause in [
        ({"model": "wafer", "data": image}, 404, "Did you mean 'wafers'?"),
        ({"model": "..%2Fruns", "data": image}, 404, ""),
        ({"model": ".x", "data": image}, 400, "cannot name a model"),
        ({"model": "wafers/versions/...", "data": image}, 400, "cannot name a version"),
        ({"data": b"text", "params": place}, 400, "not a PNG"),
        ({"data": image}, 400, "pixel_x and pixel_y"),
        ({"data": image, "params": {"x": 1, "y": 1}}, 400, "neither a file"),
        ({"data": image, "params": {"pixel_x": "nan", "pixel_y": 1}}, 400, "not a position"),
        ({"files": [("file", image)] * 3, "params": place}, 400, "1 positions for 3 images"),
        ({"data": b"--x\r\n\r\nhalf", "headers": form}, 400, "cut short"),
        ({"data": bytes(MAX_BODY_BYTES + 1)}, 413, "larger than"),
        ({"data": iter([bytes(2**20)] * 33)}, 413, "larger than"),
        (
            {
                "data": gzip.compress(bytes(2 * MAX_BODY_BYTES)),
                "headers": {"Content-Encoding": "gzip"},
            },
            413,
            "larger than",
        ),
        ({"data": huge.getvalue()}, 413, "pixels"),
        ({"files": [("file", b"")] * (MAX_IMAGES + 1)}, 413, "at most 256"),
        ({"data": image, "headers": {"Origin": "http://example.invalid"}}, 401, "loopback"),
        ({"data": image, "headers": {"Host": "example.invalid"}}, 401, "loopback"),
    ]:
        reply = predict(address, **options)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), cause


def test_metrics_count_answers_by_class_and_review(address, defect):
    def marked():
        text = requests.get(f"{address}/metrics").text
        assert "defectfarm_request_seconds_bucket" in text
        return sum(
            map(float, re.findall(r'predictions_total{.*"wafers".*review="true"} (.*)', text))
        )

    predict(address, defect[0], params=defect[1])
    before = marked()
    predict(address, files=[("file", images.encode(np.zeros((64, 64, 1), np.uint8)))] * 3)
    assert marked() == before + 3


def test_the_log_is_bounded_and_its_marked_images_import(
    address, trained, tmp_path, shared_workspace
):
    api.promote(trained.id, "logged")
    rng, log = np.random.default_rng(0), shared_workspace / "logs/logged"
    for _ in range(4):
        before = set(log.glob("*.parquet"))
        noise = [
            ("file", images.encode(n))
            for n in rng.integers(256, size=(25, 64, 64, 1), dtype=np.uint8)
        ]
        predict(address, model="logged", files=noise)
        wait_for(lambda before=before: set(log.glob("*.parquet")) - before)
    wait_for(
        lambda: sum(path.stat().st_size for path in log.glob("*.parquet")) <= 0.3e6,
        ignoring=OSError,
    )
    exported = api.export_log("logged", tmp_path)
    imported = api.import_dataset(exported["manifest"], name="to-label")
    assert 25 <= imported["unlabelled"] == imported["rows"] == exported["images"] < 100


@pytest.mark.parametrize("example", ["with_curl.sh", "with_requests.py", "with_tritonclient.py"])
def test_an_example_client(address, defects, manifest, example):
    first = defects.iloc[0]
    arguments = [
        address,
        "wafers",
        manifest.parent / first.image,
        str(first.pixel_x),
        str(first.pixel_y),
    ]
    runner = sys.executable if example.endswith(".py") else "bash"
    output = subprocess.check_output([runner, ROOT / "serve" / example, *arguments], text=True)
    label = api.predict("wafers", manifest)["predictions"][0]["label"]
    assert output.startswith(label) or f'"label":"{label}"' in output


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[pytest.mark.slow] * ("autoencoder" not in name and name != "compact")
        )
        for name in DETECTORS
    ],
)
def test_a_recogniser_is_served_with_the_answers_of_its_run(
    address, epoxy, untrained_weights, name
):
    few = {"good_images": 12, "epochs": 1, "precision": "float32", "size": 32}
    run = run_inline(QUICK_COMPARISON | few | {"recognisers": [name]})
    api.promote(run.id, name)
    margins = (run.unit_folder(f"{name}-none-seed0") / "margins.parquet").read_table()
    tested = margins[margins.split == "test"].tail(4)
    stored = ChainMap(*map(epoxy.files, epoxy.table.shard.unique()))
    files = [("file", ("a.png", stored[frame])) for frame in epoxy.table.frame[tested.row]]
    answers = requests.post(f"{address}/v1/models/{name}/predict", files=files).json()[
        "predictions"
    ]
    assert [a["label"] == "defective" for a in answers] == (tested.margin > 0).tolist()
    assert all(("heatmap" in answer) == (name == "default") for answer in answers)
