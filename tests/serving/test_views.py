"""Further views, and a model whose code is gone, on real Ray Serve."""

import importlib
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect
from tritonclient.http import InferenceServerClient
from tritonclient.utils import InferenceServerException

from defectfarm import api
from defectfarm.data import images
from defectfarm.monitoring import prediction_log
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.predictor import Predictor
from defectfarm.serving.service import _cropped, with_places
from defectfarm.serving.settings import MAX_IMAGES
from tests.helpers import command, wait_for
from tests.registry.two_views import NAME, promoted_once, train, views_of
from tests.reports.pages import serious_findings
from tests.serving.test_v2 import tensor

DEFECTS = [views_of("dark", 500), views_of("bright", 501)]


@pytest.fixture(autouse=True)
def klarf(tmp_path_factory):
    return promoted_once(tmp_path_factory)


def png(pixels):
    return images.encode(images.from_array(pixels))


def form(defects):
    fields = {"defect": "file", "side": "image.side"}
    return [(fields[view], png(pixels)) for views in defects for view, pixels in views.items()]


def post(address, model=NAME, **options):
    return requests.post(f"{address}/v1/models/{model}/predict", **options)


def test_both_protocols_give_the_answers_of_predict(address):
    expected = api.predict(NAME, DEFECTS).predictions
    assert [answer.label for answer in expected] == ["dark", "bright"]
    confidences = pytest.approx([answer.confidence for answer in expected], abs=1e-5)
    answers = post(address, files=form(DEFECTS)).json()["predictions"]
    assert [answer["label"] for answer in answers] == ["dark", "bright"]
    assert [answer["confidence"] for answer in answers] == confidences
    own = tensor("image", np.array([png(views["defect"]) for views in DEFECTS], object))
    side = tensor("image.side", np.stack([views["side"] for views in DEFECTS]))
    with InferenceServerClient(address.removeprefix("http://")) as client:
        result = client.infer(NAME, [own, side])
        assert result.as_numpy("label").tolist() == [b"dark", b"bright"]
        assert result.as_numpy("confidence").tolist() == confidences
        with pytest.raises(InferenceServerException, match=r"\[400\].*needs the view 'side'"):
            client.infer(NAME, [own])


def test_metadata_and_openapi_list_the_views(address):
    def get(path):
        return requests.get(address + path).json()

    inputs = [given["name"] for given in get(f"/v2/models/{NAME}")["inputs"]]
    assert inputs == ["image", "image.side", "position"]
    [listed] = [model for model in get("/v1/models")["models"] if model["name"] == NAME]
    assert listed["views"] == get(f"/v1/models/{NAME}")["views"] == ["defect", "side"]
    body = get("/openapi.json")["paths"]["/v1/models/{name}/predict"]["post"]["requestBody"]
    fields = body["content"]["multipart/form-data"]["schema"]["properties"]
    assert NAME in fields["image.side"]["description"]


def test_a_view_that_is_missing_damaged_or_too_large_is_refused(address):
    own, side = form(DEFECTS[:1])
    huge = png(np.zeros((8200, 8200), np.uint8))
    for options, status, cause in [
        ({"data": own[1]}, 400, "needs the view 'side'"),
        ({"files": [own, ("image.sid", side[1])]}, 400, "sent as image.side"),
        ({"files": [own, own, side]}, 400, "has 1 for 2"),
        ({"files": [side]}, 400, "holds no image"),
        ({"files": [own, ("image.side", b"text")]}, 400, "image.side: not a PNG"),
        ({"files": [own, ("image.side", huge)]}, 413, "image.side: the image has more than"),
        ({"files": [own, side] * (MAX_IMAGES + 1)}, 413, "at most 256"),
    ]:
        reply = post(address, **options)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), cause
    places = {"pixel_x": [4] * MAX_IMAGES, "pixel_y": [4] * MAX_IMAGES}
    assert post(address, files=[own, side] * MAX_IMAGES, data=places).ok


def test_every_view_and_its_scaling_count_against_the_requests_pixels():
    predictor, own = Predictor.open(Bundle.open(NAME)), png(DEFECTS[0]["defect"])
    for side, cost in [(own, 64 + 64), (png(np.zeros((4, 4), np.uint8)), 64 + 16 + 2 * 64)]:
        [upload] = with_places([("a", own)], [(1, 1), (2, 2)], {"side": [side]})
        assert _cropped(predictor, upload, cost)[1] == cost
        assert "pixels" in str(_cropped(predictor, upload, cost - 1)[0][0])


def test_a_view_that_the_model_does_not_use_is_passed_over(address, defect):
    files = [("file", defect[0]), ("image.side", b"never read")]
    [answer] = post(address, "wafers", files=files, data=defect[1]).json()["predictions"]
    assert answer["label"]


def test_the_log_keeps_the_views_of_marked_images(address, tmp_path, shared_workspace):
    flat = {"defect": np.full((8, 8), 7, np.uint8), "side": DEFECTS[1]["side"]}
    [answer] = post(address, files=form([flat]), data={"pixel_x": 1, "pixel_y": 2}).json()[
        "predictions"
    ]
    assert answer["review"]
    log = shared_workspace / "logs" / NAME
    wait_for(lambda: any((pd.read_parquet(p).pixel_y == 2).any() for p in log.glob("*.parquet")))
    manifest = api.export_log(NAME, tmp_path).manifest
    last = pd.read_parquet(manifest).iloc[-1]
    assert (np.asarray(Image.open(tmp_path / last["image.side"])) == flat["side"]).all()
    assert api.import_dataset(manifest, name="views-to-label").views == ["defect", "side"]


def test_a_log_of_versions_with_other_views_gives_a_manifest_for_each(workspace, tmp_path):
    files = {view: png(pixels) for view, pixels in DEFECTS[0].items()}
    prediction_log.append("changed", [{"files": {}}], 10**6)
    assert api.export_log("changed", tmp_path / "none").images == 0
    prediction_log.append(
        "changed", [{"files": {"defect": files["side"]}}, {"files": files}], 10**6
    )
    exported = api.export_log("changed", tmp_path / "both")
    found = [api.inspect(file) for file in (exported.manifest, *exported.other_manifests)]
    assert [(one.views, one.usable) for one in found] == [(["defect", "side"], 1), (["defect"], 1)]


OWN_MODEL = """
from torch import nn

from defectfarm.models.network import Network


class Linear(Network):
    def __init__(self, shape, config):
        super().__init__(shape, config)
        self.layer = nn.Linear(shape.channels, shape.classes)

    def logits(self, images):
        return self.layer(images.mean((2, 3)))
"""


def test_a_promoted_model_of_ones_own_answers_after_its_code_is_deleted(address, klarf, tmp_path):
    (package := tmp_path / "short_lived").mkdir()
    (package / "nets.py").write_text(OWN_MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        api.promote(train(model="short_lived.nets:Linear", epochs=1).id, "own-code")
    expected = api.predict("own-code", klarf).predictions
    shutil.rmtree(package)
    del sys.modules["short_lived.nets"], sys.modules["short_lived"]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("short_lived.nets")
    found = json.loads(command("predict", "own-code", klarf, "--json").stdout)["predictions"]
    assert [answer["label"] for answer in found] == [answer.label for answer in expected]
    [served] = post(address, "own-code", files=form([views_of("dark", 0)])).json()["predictions"]
    assert served["probabilities"] == pytest.approx(expected[0].probabilities, abs=1e-5)
    assert api.evaluate("own-code", NAME).images
    assert api.review("own-code", below=0.5).model == "short_lived.nets:Linear"


def test_the_form_says_plainly_what_is_wrong_and_shows_the_answer(address, browser, tmp_path):
    page = browser.new_page()
    page.goto(f"{address}/docs")
    page.get_by_label("Model").select_option(NAME)
    page.get_by_label("column").fill("4")

    def classify(error):
        page.get_by_role("button", name="Classify").click()
        expect(page.get_by_role("alert")).to_have_text(error)

    for label, view, error in [
        ("Images", "defect", "Choose an image to classify."),
        ("The view side", "side", "This model also needs the view side. Choose 1 file for it."),
    ]:
        classify(error)
        (tmp_path / f"{view}.png").write_bytes(png(DEFECTS[0][view]))
        page.get_by_label(label).set_input_files(tmp_path / f"{view}.png")
    classify("Give both the column and the row, or neither.")
    page.get_by_label("Its row").fill("4")
    page.keyboard.press("Enter")
    page.locator("td").first.wait_for()
    assert page.locator("td").all_inner_texts()[:2] == ["defect.png", "dark"]
    assert serious_findings(page) == []
