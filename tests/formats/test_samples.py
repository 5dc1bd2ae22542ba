"""What any release stored must open whole in this one."""

import shutil
from pathlib import Path

import pytest

from defectfarm import api
from defectfarm.data import images
from defectfarm.data.datasets import Dataset
from defectfarm.experiments.resuming import stored_work
from defectfarm.experiments.summary import write_report
from defectfarm.labelling.campaign import Campaign
from defectfarm.labelling.finishing import store_labels
from defectfarm.workspace.runs import Run
from tests.formats.write_sample import BRIGHTNESS, crop


@pytest.fixture(params=["format-1"], autouse=True)
def sample(request, workspace):
    shutil.copytree(Path(__file__).with_name(request.param), workspace)


def test_a_data_set_has_its_versions_and_pixels_and_can_be_added_to(tmp_path):
    dataset = Dataset.open("lot")
    assert [record.rows for record in dataset.versions()] == [10, 11]
    pixels = dataset.pixels(dataset.preprocessing("frame", 4))
    assert (pixels[[1, 10]] == [crop("bright", 1), crop("dark", 99)]).all()
    for seed in (99, 100):
        (tmp_path / f"{seed}.png").write_bytes(images.encode(crop("dark", seed)))
    assert api.import_dataset(*tmp_path.glob("*.png"), name="lot", add=True)["added"] == 1


def test_a_campaign_has_its_settings_and_labels():
    assert Campaign("lot").job.model == "svm"
    defect = store_labels("lot").table.iloc[10]
    assert (defect.label, defect["meta.labelled_by"]) == ("dark", "script")


def test_a_run_has_its_job_and_results_and_can_be_promoted():
    [run] = Run.all()
    assert write_report(stored_work(run)).metrics == run.state().metrics
    assert api.promote(run.id, "again")["classes"] == sorted(BRIGHTNESS)


def test_a_bundle_answers_and_knows_its_codes(tmp_path):
    for label in BRIGHTNESS:
        (tmp_path / f"{label}.png").write_bytes(images.encode(crop(label, 7)))
        assert api.predict("lot", tmp_path / f"{label}.png")["classes"] == {label: 1}
    assert api.review("lot", below=0.5)["class_codes"] == {"dark": 1, "bright": 2}
