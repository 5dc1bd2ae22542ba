"""On real Ray Serve."""

import pandas as pd
import pytest
import requests
from ray import serve

from defectfarm import api
from defectfarm.errors import UserError
from defectfarm.models.recognisers import RECOGNISERS
from defectfarm.serving.app import MAX_BODY_BYTES
from defectfarm.serving.deployment import application
from tests.helpers import QUICK_COMPARISON, run_inline, wait_for


@pytest.fixture(scope="module")
def address(ray_cluster, promoted):
    with api.serve(port=0) as address:
        yield address


@pytest.fixture(scope="module")
def defect(manifest):
    row = pd.read_csv(manifest).iloc[0]
    return (manifest.parent / row.image).read_bytes(), {
        "pixel_x": row.pixel_x,
        "pixel_y": row.pixel_y,
    }


def test_a_body_or_a_form_gets_the_answer_of_predict(address, defect, manifest):
    image, place = defect
    url = f"{address}/v1/models/wafers/predict"
    expected = api.predict("wafers", manifest)["predictions"][0]
    [raw] = requests.post(url, image, params=place).json()["predictions"]
    files = [("file", ("a.png", image)), ("file", ("b.png", b"broken"))]
    good, broken = requests.post(url, files=files, params=place).json()["predictions"]
    for found in (raw, good):
        assert (found["label"], found["review"]) == (expected["label"], expected["review"])
        assert found["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)
    assert (broken["image"], broken["label"], broken["review"]) == ("b.png", None, True)


def test_models_promoted_while_it_runs_are_served(address, defect, trained):
    def served():
        url = f"{address}/v1/models/later/predict"
        return requests.post(url, defect[0], params=defect[1]).json().get("version")

    assert served() is None
    for unit in ("seed0", "seed1"):
        version = api.promote(trained.id, "later", unit)["version"]
        assert wait_for(lambda: served() == version)  # noqa: B023
    assert "later" in [
        model["name"] for model in requests.get(f"{address}/v1/models").json()["models"]
    ]


def test_bad_requests_are_refused_with_their_cause(address, defect):
    image, place = defect
    for model, body, params, status, cause in [
        ("wafer", image, place, 404, "Did you mean 'wafers'?"),
        (".x", image, place, 400, "cannot name a model"),
        ("wafers", b"text", place, 400, "not a PNG"),
        ("wafers", image, {}, 400, "pixel_x and pixel_y"),
        ("wafers", image, {"pixel_x": 500, "pixel_y": 1}, 400, "outside"),
        ("wafers", bytes(MAX_BODY_BYTES + 1), place, 413, "larger than"),
    ]:
        reply = requests.post(f"{address}/v1/models/{model}/predict", body, params=params)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True)


def test_a_port_in_use_is_named(address):
    with (
        pytest.raises(UserError, match="Cannot serve on port"),
        api.serve(int(address.split(":")[2])),
    ):
        pass


@pytest.mark.parametrize("name", RECOGNISERS)
def test_a_recogniser_is_served_with_the_answers_of_its_run(
    address, epoxy, untrained_weights, name
):
    few = {"good_images": 12, "epochs": 1, "precision": "float32", "size": 32}
    run = run_inline(QUICK_COMPARISON | few | {"recognisers": [name]})
    api.promote(run.id, name)
    margins = (run.unit_folder(f"{name}-none-seed0") / "margins.parquet").read_table()
    tested = margins[margins.split == "test"].tail(4)
    stored = epoxy.files(epoxy.table.shard[0])
    files = [("file", ("a.png", stored[frame])) for frame in epoxy.table.frame[tested.row]]
    answers = requests.post(f"{address}/v1/models/{name}/predict", files=files).json()[
        "predictions"
    ]
    assert [a["label"] == "defective" for a in answers] == (tested.margin > 0).tolist()
    assert all(("heatmap" in answer) == (name == "default") for answer in answers)


def test_the_app_of_a_cluster_file_answers_only_with_its_key(address, monkeypatch):
    monkeypatch.setenv("DEFECTFARM_API_KEY", "opens")
    keyed = application({})
    keyed._bound_deployment.ray_actor_options["runtime_env"]["env_vars"]["DEFECTFARM_API_KEY"] = (
        "opens"
    )
    serve.run(keyed, name="keyed", route_prefix="/keyed")
    try:
        for key, status in (("opens", 200), ("open", 401), (None, 401)):
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            assert requests.get(f"{address}/keyed/v1/models", headers=headers).status_code == status
        assert requests.post(f"{address}/keyed/v1/models/wafers/predict", b"").status_code == 401
    finally:
        serve.delete("keyed")
