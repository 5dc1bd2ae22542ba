"""With the unmodified Triton client, on real Ray Serve."""

import base64
import json
import shutil

import numpy as np
import pytest
import requests
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from defectfarm import api
from defectfarm.data import images
from defectfarm.errors import UserError
from defectfarm.serving.app import build_app
from defectfarm.serving.settings import Logging
from defectfarm.serving.tensors import read_request


@pytest.fixture
def client(address):
    with InferenceServerClient(address.removeprefix("http://")) as client:
        yield client


def tensor(name, values, binary=True):
    given = InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    given.set_data_from_numpy(values, binary)
    return given


def test_health_and_metadata(client, promoted):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert (
        client.is_model_ready("wafers", promoted["version"]),
        client.is_model_ready("none"),
    ) == (True, False)
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("wafers")["platform"] == "onnx_onnxv1"
    outputs = {output["name"]: output for output in client.get_model_metadata("wafers")["outputs"]}
    assert (outputs["probabilities"]["shape"], outputs["review"]["datatype"]) == ([-1, 6], "BOOL")


@pytest.mark.parametrize("way", ["files", "raw", "json", "gzip", "deflate"])
def test_every_way_to_send_gets_the_answers_of_predict(client, defects, manifest, promoted, way):
    expected = api.predict("wafers", manifest)["predictions"][:40]
    frames = np.stack([images.decode(file) for file in defects.file])
    inputs = [
        tensor("image", defects.file.to_numpy(object) if way == "files" else frames, way != "json"),
        tensor("position", defects[["pixel_x", "pixel_y"]].to_numpy(np.int32), way != "json"),
    ]
    wanted = [InferRequestedOutput(name, False) for name in ("label", "probabilities", "review")]
    result = client.infer(
        "wafers",
        inputs,
        outputs=wanted if way == "json" else None,
        request_id="seven",
        request_compression_algorithm=way if way in ("gzip", "deflate") else None,
    )
    labels = [label if way == "json" else label.decode() for label in result.as_numpy("label")]
    assert labels == [answer["label"] for answer in expected]
    assert result.as_numpy("review").tolist() == [answer["review"] for answer in expected]
    theirs = [list(answer["probabilities"].values()) for answer in expected]
    assert np.abs(result.as_numpy("probabilities") - theirs).max() < 1e-4
    assert (result.get_response()["id"], result.get_response()["model_version"]) == (
        "seven",
        promoted["version"],
    )


def test_a_bad_file_fails_alone_and_a_bad_request_says_why(client):
    crop = np.random.default_rng(0).integers(256, size=(64, 64, 1), dtype=np.uint8)
    result = client.infer(
        "wafers", [tensor("image", np.array([images.encode(crop), b"x"], object))]
    )
    assert (result.as_numpy("label")[1], result.as_numpy("review")[1]) == (b"", True)
    assert [bool(error) for error in result.as_numpy("error")] == [False, True]
    for inputs, cause in [
        ([tensor("picture", crop[None])], "The inputs are `image`"),
        ([tensor("image", crop[None].astype(np.float32) / 255)], "more than 8 bits"),
        (
            [tensor("image", crop[None].repeat(3, 3).transpose(0, 3, 1, 2).copy())],
            "neither grey nor",
        ),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer("wafers", inputs)


def test_a_value_that_does_not_fit_its_type_is_not_wrapped_around(address):
    inputs = [{"name": "image", "datatype": "UINT8", "shape": [1, 1, 2], "data": [[[1, 300]]]}]
    reply = requests.post(f"{address}/v2/models/wafers/infer", json={"inputs": inputs})
    assert (reply.status_code, "not a UINT8" in reply.json()["error"]) == (400, True)


def infer(address, data, shape, datatype="BYTES", place=()):
    inputs = [{"name": "image", "datatype": datatype, "shape": shape, "data": data}]
    inputs += [{"name": "position", "datatype": "INT32", "shape": [2], "data": place}] * bool(place)
    reply = requests.post(f"{address}/v2/models/wafers/infer", json={"inputs": inputs})
    if not reply.ok:
        return reply.status_code, reply.json()["error"]
    return {output["name"]: output["data"] for output in reply.json()["outputs"]}


def test_base64_in_json_gets_the_answer_of_v1(address, defect):
    reply = requests.post(f"{address}/v1/models/wafers/predict", defect[0], params=defect[1])
    [expected], text = reply.json()["predictions"], base64.b64encode(defect[0]).decode()
    found = infer(address, [text], [1], place=[*map(int, defect[1].values())])
    assert found["label"] == [expected["label"]]
    assert found["probabilities"] == pytest.approx([*expected["probabilities"].values()], abs=1e-6)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (["https://example.com/a.png"], "Item 0 of the input 'image' is not base64"),
        ([{"b64": 7}], "not base64"),
        (["é"], "not base64"),
        (["QUJD", "QUJD"], "its shape says 1 files"),
        (["QUJD"], "image"),
    ],
)
def test_json_that_holds_no_image_says_so(address, data, cause):
    found = infer(address, data, [1])
    assert (found[0], cause in found[1]) == (400, True)


SPELLINGS = [
    lambda file: base64.b64encode(file).decode(),
    lambda file: base64.encodebytes(file).decode(),
    lambda file: base64.urlsafe_b64encode(file).decode().rstrip("="),
    lambda file: "data:image/png;base64," + base64.b64encode(file).decode(),
    lambda file: {"b64": base64.b64encode(file).decode()},
    lambda file: [[base64.b64encode(file).decode()]],
]


@given(st.lists(st.binary(max_size=80), max_size=4), st.sampled_from(SPELLINGS))
def test_base64_reads_back_however_it_is_spelt(files, spelt):
    view = {"name": "image.reference", "datatype": "BYTES", "shape": [len(files), 1]}
    body = json.dumps({"inputs": [view | {"data": [*map(spelt, files)]}]}).encode()
    assert read_request(body, None)[1]["image.reference"].ravel().tolist() == files


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_pixels_without_a_batch_axis_are_one_image(address, channels):
    grey = np.random.default_rng(0).integers(256, size=(64, 64))
    pixels = np.dstack([grey] * channels[0]) if channels else grey
    found = infer(address, pixels.tolist(), pixels.shape, "UINT8")
    assert found == infer(address, grey.tolist(), [1, 64, 64], "UINT8")
    assert len(found["label"]) == 1


def test_not_ready_is_a_4xx_status_and_false(promoted, shared_workspace, tmp_path, monkeypatch):
    def answers(*paths):
        client = TestClient(build_app(None, Logging()), "http://127.0.0.1")
        replies = [client.get(f"/v2/{path}") for path in paths]
        return [(reply.status_code, reply.json().get("ready")) for reply in replies]

    monkeypatch.setenv("DEFECTFARM_HOME", str(tmp_path))
    # The app's chores would go on for the rest of the tests.
    monkeypatch.setattr("defectfarm.serving.service.Service._do_chores", lambda service: None)
    assert answers("health/live", "health/ready") == [(200, None), (400, False)]
    for name in ("wafers", "broken"):
        assert answers("models/broken/ready") == [(404, False)]
        shutil.copytree(shared_workspace / "models/wafers", tmp_path / "models" / name)
        assert answers("health/ready") == [(200, True)]
    for file in tmp_path.glob("models/broken/versions/*/model.onnx"):
        file.write_text("half a file")
    pinned = f"models/broken/versions/{promoted['version']}/ready"
    assert answers("health/ready", "models/broken/ready", pinned) == [(400, False)] * 3
    assert answers("models/wafers/ready") == [(200, True)]


@given(st.lists(st.binary(max_size=20), max_size=5), st.integers(1, 30))
def test_the_clients_bytes_read_back_and_a_cut_body_is_refused(files, cut):
    body, length = InferenceServerClient.generate_request_body(
        [tensor("image", np.array([*files, b"x"], object))]
    )
    assert json.loads(body[:length])["inputs"][0]["datatype"] == "BYTES"
    assert read_request(body, str(length))[1]["image"].tolist() == [*files, b"x"]
    with pytest.raises(UserError):
        read_request(body[:-cut], str(length))
