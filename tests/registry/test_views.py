"""A model of several views, from import to prediction."""

import json
from dataclasses import replace

import pytest

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.registry import batch, scoring
from defectfarm.registry.bundles import TRAINING_NAMES, Bundle
from defectfarm.registry.gate import RefusedError
from tests.helpers import command, write_classes
from tests.registry.two_views import NAME, promoted_once, train, write_klarf


@pytest.fixture
def klarf(tmp_path_factory):
    return promoted_once(tmp_path_factory)


def test_predict_reads_the_klarf_images_that_the_model_was_trained_on(klarf):
    assert api.show("models", NAME).views == ["defect", "side"]
    assert [one.label for one in api.predict(NAME, klarf).predictions] == ["dark", "bright"] * 10
    blank = api.predict(NAME, klarf, image="side=2")
    assert (len(blank.classes), blank.predictions[0].page) == (1, 3)
    assert "the view 'side' is missing" in api.predict(NAME, klarf, image="side=4").problems[0]
    with pytest.raises(UserError, match="names the view '1', and the views are defect, side"):
        api.predict(NAME, klarf, image=[3, 1])


def test_ray_reads_every_view(klarf, ray_cluster, monkeypatch):
    here = api.predict(NAME, klarf).predictions
    monkeypatch.setattr(batch, "ROWS_WORTH_RAY", 1)
    assert [one.label for one in api.predict(NAME, klarf).predictions] == [a.label for a in here]


def test_what_is_added_has_the_views_of_the_data_set(workspace, tmp_path):
    choices = ["--image", "3", "--image", "side=1"]
    imported = command("import", write_klarf(tmp_path), "--name", "lot", *choices, "--json")
    assert json.loads(imported.stdout)["views"] == ["defect", "side"]
    later = write_klarf(tmp_path, "L2", wafers=1, first_seed=1000)
    with pytest.raises(UserError, match="image '1', not '2', as the view 'side'"):
        api.import_dataset(later, name="lot", add=True, image="side=2")
    with pytest.raises(UserError, match="The view 'side' is needed"):
        api.import_dataset(tmp_path / write_classes(tmp_path, 1).image[0], name="lot", add=True)
    assert api.import_dataset(later, name="lot", add=True).added == 2
    dataset = Dataset.open("lot")
    means = dataset.pixels(dataset.preprocessing("frame", 8))[-2:].mean((1, 2))
    assert means.ravel() == pytest.approx([115, 55, 115, 215], abs=5)


def test_a_data_set_that_lacks_a_view_scores_neither_a_model_nor_its_successor(klarf, tmp_path):
    api.import_dataset(write_klarf(tmp_path, "L2", first_seed=1000), name="one-view", image=1)
    cause = f"{NAME} needs the view 'side', which one-view lacks"
    with pytest.raises(UserError, match=cause):
        api.evaluate(NAME, "one-view")
    with pytest.raises(RefusedError, match=cause):
        api.promote(train("one-view").id, NAME)
    assert api.evaluate(NAME, NAME).metrics["accuracy"] == 1


def test_without_their_names_training_crops_are_known_by_all_views(klarf):
    bundle = Bundle.open(NAME)
    checksums = {k: v for k, v in bundle.record.checksums.items() if k != TRAINING_NAMES}
    bundle = replace(bundle, record=bundle.record.model_copy(update={"checksums": checksums}))
    with pytest.raises(UserError, match=r"has images that version .* learnt from"):
        scoring.evaluate(bundle, Dataset.open(NAME), "test")
