"""The API with the objects that a notebook has at hand."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from defectfarm import api
from defectfarm.data.ingest.memory import as_frame
from defectfarm.errors import UserError
from defectfarm.workspace.runs import Run
from tests.helpers import write_classes
from tests.registry.two_views import NAME, promoted_once, views_of


@pytest.fixture
def defects(manifest, promoted):
    table = pd.read_csv(manifest).head(3)
    return table.assign(image=[manifest.parent / name for name in table.image])


def probabilities(*sources, model="wafers", position=(48, 48)):
    answers = api.predict(model, *sources, position=position).predictions
    return pytest.approx(np.array([list(one.probabilities.values()) for one in answers]), abs=1e-5)


def test_images_in_memory_get_the_answers_of_their_files(defects):
    paths = defects.image.tolist()
    opened = [Image.open(path) for path in paths]
    arrays = [np.asarray(image) for image in opened]
    expected = probabilities(*paths).expected
    mixed = [arrays[0], paths[1], opened[2]]
    for given in (paths, opened, arrays, mixed, np.stack([np.atleast_3d(a) for a in arrays])):
        assert expected == probabilities(given)
    assert expected[:1] == probabilities(arrays[0])
    assert expected[:1] == probabilities(np.asarray(opened[0].convert("RGBA")))


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGBA"])
def test_each_mode_of_a_pil_image_is_read_as_from_a_file(defects, tmp_path, mode):
    (image := Image.open(defects.image[0]).convert(mode)).save(tmp_path / "a.png")
    assert probabilities(tmp_path / "a.png").expected == probabilities(image)


def test_a_data_frame_holds_paths_or_pixels(defects, manifest, tmp_path):
    expected = probabilities(manifest).expected[:3]
    in_memory = defects.assign(image=[np.asarray(Image.open(path)) for path in defects.image])
    assert expected == probabilities(defects)
    assert expected == probabilities(in_memory.set_axis([7, 7, 2]))
    api.predict("wafers", in_memory, out=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").image.tolist() == [f"<image {n}>" for n in range(3)]


def test_a_mapping_gives_the_views(tmp_path_factory, tmp_path):
    promoted_once(tmp_path_factory)
    dark, bright = views_of("dark", 500), views_of("bright", 501)
    Image.fromarray(bright["side"]).save(tmp_path / "side.png")
    lists = {
        "defect": [dark["defect"], bright["defect"]],
        "side": [dark["side"], tmp_path / "side.png"],
    }
    table = pd.DataFrame({"image": lists["defect"], "image.side": lists["side"]})
    for given in ([dark, bright], lists, table):
        assert [one.label for one in api.predict(NAME, given).predictions] == ["dark", "bright"]
    whole, lacking = api.predict(NAME, dark, bright["defect"]).predictions
    assert (whole.label, "the view 'side' is missing" in lacking.error) == ("dark", True)
    for given, cause in [
        (dark["defect"], "{'defect': image, 'side': image}"),
        ({"side": dark["side"]}, "lack the defect's own image"),
        (lists | {"side": dark["side"]}, "the same number"),
    ]:
        with pytest.raises(UserError, match=cause):
            api.predict(NAME, given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.zeros((64, 64)), "float64, so it is not known which value is white"),
        (np.zeros((64, 64), int), "int64"),
        (np.zeros((64, 64), bool), "bool"),
        (np.zeros((3, 64, 64), np.uint8), "Move the channels last"),
        (np.zeros((2, 1, 64, 64), np.uint8), "Move the channels last"),
        (np.zeros(64, np.uint8), r"its shape is \(64,\)"),
        (np.zeros((0, 64), np.uint8), "neither grey nor"),
        ([[0, 1], [2, 3]], "Cannot read a value of type int"),
        ([], "Name a manifest"),
    ],
)
def test_an_ambiguous_array_is_refused(promoted, given, cause):
    with pytest.raises(UserError, match=cause):
        api.predict("wafers", given)


def test_a_model_of_deep_images_takes_floats_only_on_its_own_scale():
    unit = np.linspace(0, 1, 64).reshape(8, 8)
    assert as_frame(unit, (0, 1)).shape == as_frame(unit * 4000, (0, 4095)).shape == (8, 8, 1)
    for pixels, levels in [(unit, (0, 4095)), (unit * 255, (0, 1))]:
        with pytest.raises(UserError, match="Give them on that scale"):
            as_frame(pixels, levels)


def test_a_data_frame_is_inspected_and_imported(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = write_classes(tmp_path, 12)
    imported = api.import_dataset(rows, name="lot")
    assert api.inspect(rows).classes == imported.classes == {"class0": 6, "class1": 6}
    with pytest.raises(UserError, match="Only `predict` takes images in memory"):
        api.import_dataset(rows.assign(image=[Image.open(name) for name in rows.image]), name="b")


def test_run_takes_keyword_settings(wafers, ray_cluster):
    result = api.run("train", "size=16", dataset="wafers", model="svm", size=8, epochs=2)
    assert Run.open(result.run).record().job["size"] == 8
    assert ("epochs" in " ".join(result.notes), result.model) == (True, None)
    with pytest.raises(UserError, match="Did you mean 'epochs'"):
        api.run(kind="train", dataset="wafers", epoch=2)


def test_a_result_is_a_dict_with_attributes(defects):
    result = api.predict("wafers", defects)
    assert result.predictions[0].label == result["predictions"][0]["label"]
    assert json.loads(json.dumps(result)) == pickle.loads(pickle.dumps(result)) == result
    assert (result.out, "out" in result, hasattr(result, "prediction")) == (None, False, False)
    assert len(pd.DataFrame(result.predictions)) == 3


def test_importing_the_api_loads_no_large_library():
    code = "import sys, defectfarm.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "PIL", "ray", "torch"} & set(loaded)
