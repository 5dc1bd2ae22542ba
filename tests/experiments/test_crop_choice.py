"""`crop: auto`, on synthetic frames whose class shows near the defect or only far from it."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from defectfarm import api
from defectfarm.console.query_selector import QuerySelector
from defectfarm.data.borders import NO_BORDER
from defectfarm.data.demo import write_samples
from defectfarm.data.store.cropping import first_crop, rival_crops
from defectfarm.data.store.datasets import Dataset
from defectfarm.experiments.crop_choice import CropTrial
from defectfarm.experiments.loading import load_job
from defectfarm.registry.trained import TrainedModel
from defectfarm.training.context import TrainContext
from tests.helpers import assignment, finish_inline, run_inline

JOB = {"kind": "train", "model": "compact", "size": 32, "epochs": 6}
SIMULATION = JOB | {"kind": "simulate", "seeds": 1, "arms": {"default": {}}, "epochs": 2}
SIMULATION |= {"dataset": "far", "start": 12, "query": 24, "budget": 60}


def store(folder, name, distance):
    rng, samples = np.random.default_rng(0), []
    for number, split in enumerate(["train"] * 60 + ["validation", "test"] * 10):
        frame, label = rng.integers(90, 160, (160, 160, 1), np.uint8), rng.integers(2)
        frame[68:92, 68 + distance : 92 + distance] = 255 * label
        row = {"label": f"class{label}", "split": split, "pixel_x": 80, "pixel_y": 80}
        samples.append((frame, row | {"group": number}))
    api.import_dataset(write_samples(samples, folder), name=name)
    return Dataset.open(name)


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    return store(tmp_path_factory.mktemp("far"), "far", 48)


def frames(side, each=1, box=None, placed=True):
    table = pd.DataFrame({"frame": np.arange(12) // each, "width": side, "height": side})
    table = table.assign(split="train", label="pit", pixel_x=9.0 if placed else np.nan)
    return table.assign(**{"meta.box_width": str(box)} if box else {})


@pytest.mark.parametrize(
    ("table", "size", "crop", "why"),
    [
        (frames(224), 182, 180, "one defect"),
        (frames(224), 64, 64, "usual"),
        (frames(96), 182, 64, "usual"),
        (frames(640, each=4), 182, 64, "usual"),
        (frames(640, each=4, box=20), 182, 64, "usual"),
        (frames(640, each=4, box=200), 64, 256, "200 px across"),
        (frames(224, box=900), 64, 180, "900 px across"),
        (frames(640, placed=False), 182, "frame", "no positions"),
    ],
)
def test_the_frames_and_their_boxes_suggest_a_crop(table, size, crop, why):
    found = first_crop(table, NO_BORDER, size)
    assert found.crop == crop
    assert why in found.because


@given(st.lists(st.integers(8, 2000), min_size=12, max_size=12), st.booleans())
def test_a_rival_is_another_crop_and_never_shows_the_size_of_a_whole_frame(sides, placed):
    table = frames(sides, placed=placed)
    first = first_crop(table, NO_BORDER, 182).crop
    rivals = rival_crops(table, NO_BORDER, first)
    assert first not in rivals
    assert all(side <= (max(*sides, 64) if placed else min(sides) / 2) for side in rivals)


def test_train_widens_the_crop_where_the_class_lies_outside_it_and_says_why(far):
    run = run_inline(JOB | {"dataset": "far", "epochs": 20})
    assert "The crop is 128 px. In a trial on 60 labels, 128 px" in api.report(run.id)["html"]
    assert run.state().metrics["accuracy"] == 1
    assert TrainedModel.card_in(run.unit_folder("seed0")).preprocessing.crop == 128


def test_a_wider_crop_that_is_no_better_is_not_taken(tmp_path):
    store(tmp_path, "near", 0)
    assert run_inline(JOB | {"dataset": "near"}).unit("seed0").details["crop"] == 64


def test_a_crop_that_was_set_is_never_tried(far, monkeypatch):
    monkeypatch.setattr(CropTrial, "_rival", None)
    run = run_inline(SIMULATION | {"crop": 64})
    assert TrainedModel.card_in(run.unit_folder("default-seed0")).preprocessing.crop == 64


def test_a_simulation_chooses_from_bought_labels_alone_and_goes_on_with_that_crop(far, monkeypatch):
    seen, choose, save = [], CropTrial.choose, TrainContext.save_if_due
    monkeypatch.setattr(
        CropTrial, "choose", lambda own, *given: seen.append(len(given[0])) or choose(own, *given)
    )
    whole = run_inline(SIMULATION)
    assert (seen, whole.unit("default-seed0").details["crop"]) == ([12, 36], 128)

    def save_and_die(context, state):
        save(context, state)
        if len(seen) == 4:
            raise KeyboardInterrupt

    work = assignment(SIMULATION | {"checkpoint_seconds": 0})
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(TrainContext, "save_if_due", save_and_die)
        finish_inline(work)
    files = [
        r.unit_folder("default-seed0") / "model.safetensors" for r in (whole, finish_inline(work))
    ]
    assert (files[0].read_bytes(), len(seen)) == (files[1].read_bytes(), 4)


def test_a_campaign_chooses_too(far):
    selector = QuerySelector(far, load_job(SIMULATION), torch.device("cpu"))
    labels = np.where(np.arange(far.record.rows) < 40, far.labels, -1)
    assert "The crop is 128 px" in selector.select(labels, far.record.classes, []).because
