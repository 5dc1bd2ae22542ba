"""What any release stored must open whole in this one."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from defectfarm import api
from defectfarm.console.campaign import Campaign
from defectfarm.console.finishing import store_labels
from defectfarm.data import images
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import StorageError, UserError
from defectfarm.experiments.stored_runs import stored_work, write_report
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import Location
from tests.formats.write_sample import BRIGHTNESS, crop
from tests.registry import two_views

DIGESTS = {"format-1": "2b1d1c8cb98aa586", "format-2": "dc5399e1a3806df6"}
"""Format 1 was written by release 0.1.0, and format 2 by 0.2.0."""


def only(name):
    return pytest.mark.parametrize("sample", [name], indirect=True)


@pytest.fixture(params=DIGESTS, autouse=True)
def sample(request, workspace):
    shutil.copytree(Path(__file__).with_name(request.param), workspace)


def test_the_sample_is_as_its_release_wrote_it(request, workspace):
    files = sorted(file for file in workspace.rglob("*") if file.is_file())
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    assert digest == DIGESTS[request.node.callspec.params["sample"]]


def test_a_data_set_has_its_versions_and_pixels_and_can_be_added_to(tmp_path):
    dataset = Dataset.open("lot")
    assert [record.rows for record in dataset.versions()] == [10, 11]
    pixels = dataset.pixels(dataset.preprocessing("frame", 4))
    assert (pixels[[1, 10]] == [crop("bright", 1), crop("dark", 99)]).all()
    for seed in (99, 100):
        (tmp_path / f"{seed}.png").write_bytes(images.encode(crop("dark", seed)))
    assert api.import_dataset(*tmp_path.glob("*.png"), name="lot", add=True)["added"] == 1


def test_a_campaign_has_its_settings_and_labels():
    assert Campaign.open("lot").job.model == "svm"
    defect = store_labels("lot").table.iloc[10]
    assert (defect.label, defect["meta.labelled_by"]) == ("dark", "script")


def test_a_run_has_its_job_and_results_and_can_be_promoted():
    [run] = Run.all()
    assert write_report(stored_work(run)).metrics == run.state().metrics
    assert api.promote(run.id, "again")["classes"] == sorted(BRIGHTNESS)


@only("format-1")
def test_a_run_goes_on_with_the_crop_that_it_began_with():
    [run] = Run.all()
    record = run.record()
    record.job["crop"] = "auto"
    record.save(run.folder / "run.json")
    assert stored_work(run).job.crop == "frame"


def test_a_bundle_answers_and_knows_its_codes(tmp_path):
    for label in BRIGHTNESS:
        (tmp_path / f"{label}.png").write_bytes(images.encode(crop(label, 7)))
        assert api.predict("lot", tmp_path / f"{label}.png")["classes"] == {label: 1}
    assert api.review("lot", below=0.5)["class_codes"] == {"dark": 1, "bright": 2}


@only("format-2")
def test_a_data_set_and_a_bundle_have_their_views(tmp_path):
    klarf = two_views.write_klarf(tmp_path, "L2", wafers=1, first_seed=1000)
    answers = api.predict(two_views.NAME, klarf).predictions
    assert [answer.label for answer in answers] == ["dark", "bright"]
    assert api.import_dataset(klarf, name=two_views.NAME, add=True).added == 2
    assert api.evaluate(two_views.NAME, two_views.NAME).metrics["accuracy"] == 1


@only("format-1")
def test_a_bundle_gets_the_safe_threshold_and_its_files_stay_as_they_were(workspace):
    before = {file: file.read_bytes() for file in workspace.rglob("*") if file.is_file()}
    [stored] = workspace.glob("models/lot/versions/*/bundle.json")
    assert json.loads(stored.read_text())["review"]["validation_images"] == 2
    review = api.show("models", "lot")["review"]
    assert (review["below"], review["more_checks"] > 100) == (None, True)
    assert all(file.read_bytes() == content for file, content in before.items())


@only("format-1")
def test_a_threshold_that_its_user_set_stays(workspace):
    [stored] = workspace.glob("models/lot/versions/*/bundle.json")
    record = json.loads(stored.read_text())
    record["review"] |= {"below": 0.6, "asked_precision": None}
    stored.write_text(json.dumps(record))
    assert api.show("models", "lot")["review"]["below"] == 0.6


def import_the_stored_images(folder):
    for seed, label in enumerate([*BRIGHTNESS] * 5):
        (folder / "test" / label).mkdir(parents=True, exist_ok=True)
        (folder / f"test/{label}/{seed}.png").write_bytes(images.encode(crop(label, seed)))
    api.import_dataset(folder, name="again")


def test_a_bundle_knows_its_training_images_after_its_data_set_is_deleted(tmp_path):
    api.delete("runs", Run.all()[0].id)
    api.delete("datasets", "lot", force=True)
    import_the_stored_images(tmp_path / "again")
    assert api.evaluate("lot", "again")["left_out"] == 6


@only("format-1")
def test_a_bundle_whose_data_set_was_gone_answers_and_is_not_scored_on_it(workspace, tmp_path):
    shutil.rmtree(workspace / "datasets")
    import_the_stored_images(tmp_path / "again")
    assert api.predict("lot", tmp_path / "again")["classes"] == {"bright": 5, "dark": 5}
    with pytest.raises(UserError, match=r"has images that version .* learnt from"):
        api.evaluate("lot", "again")


def test_a_read_only_workspace_opens(monkeypatch):
    def refuse(*_):
        raise StorageError("Read-only file system")

    monkeypatch.setattr(Location, "write_bytes", refuse)
    assert api.evaluate("lot", "lot")["images"] == 2
