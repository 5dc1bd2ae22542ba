import numpy as np
import pytest
import torch
from PIL import Image

from defectfarm import api
from defectfarm.data import images
from defectfarm.data.store.datasets import Dataset
from defectfarm.data.store.folds import rare_defect_fold
from defectfarm.errors import UserError
from defectfarm.evaluation.detection import method_name
from defectfarm.experiments.compare.augmentations import CHEAP, Examples
from defectfarm.experiments.job import Unit
from defectfarm.experiments.stored_runs import stored_work
from defectfarm.registry.trained import best_unit, units_with_models
from defectfarm.synthesis.cyclegan.networks import Generator
from defectfarm.training.crops import ArrayCrops
from tests.helpers import (
    QUICK_COMPARISON,
    QUICK_SYNTHESIS,
    QUICK_TRAINING,
    assignment,
    learnt,
    run_inline,
    with_inverted,
    write_image,
)

EVERY_WAY = {"augmentations": [*CHEAP, "scratches+transplant", "cyclegan"], "real_defects": 2}


@pytest.mark.parametrize(
    "job",
    [
        QUICK_SYNTHESIS | {"real_defects": 2},
        QUICK_SYNTHESIS | {"method": "transplant"},
        QUICK_COMPARISON | EVERY_WAY,
        QUICK_COMPARISON | {"folds": 2, "real_defects": 2, "false_alarm_rate": 0.5},
    ],
    ids=["cyclegan", "transplant", "compare", "folds"],
)
def test_no_test_image_reaches_a_generator_a_model_or_a_threshold(
    epoxy, job, nothing_screened_out, monkeypatch
):
    honest = learnt(run_inline(job))
    with_inverted(monkeypatch, epoxy.labelled("test"))
    assert learnt(run_inline(job)) == honest
    with_inverted(monkeypatch, epoxy.labelled("train"))
    changed = learnt(run_inline(job))
    assert all(changed[name] != content for name, content in honest.items())


def test_only_the_drawn_defects_are_used(epoxy, nothing_screened_out, monkeypatch):
    job = QUICK_COMPARISON | {"augmentations": ["paste+transplant+cyclegan"], "real_defects": 2}
    honest = learnt(run_inline(job))
    defects = np.flatnonzero(epoxy.table.label != "good")
    with_inverted(
        monkeypatch, np.setdiff1d(defects, assignment(job).job.draw(epoxy, Unit(0)).defective)
    )
    assert learnt(run_inline(job)) == honest


def test_each_defect_is_tested_once_by_a_fold_that_never_saw_it(epoxy):
    folds = [rare_defect_fold(epoxy, "good", fold, 3, 0).table for fold in range(3)]
    times_tested = sum(table.split == "test" for table in folds)
    assert (times_tested == (epoxy.table.split != "test")).all()
    assert all(set(table.label[table.split == "validation"]) == {"good"} for table in folds)


@pytest.mark.parametrize(
    "keys", [{}, {"augmentations": "cyclegan"}, {"folds": 2, "false_alarm_rate": 0.5}]
)
def test_a_promoted_detector_learns_from_every_defect_and_the_comparison_does_not(
    epoxy, keys, nothing_screened_out, monkeypatch
):
    job = QUICK_COMPARISON | {"real_defects": 2, "promote_as": "drops", "epochs": 1} | keys
    run = run_inline(job)
    assert best_unit(units_with_models(run)) == "final-seed0"
    assert "trained again on all" in api.report(run.id)["html"]
    assert (run.folder / "results.parquet").read_table().shape[0] == 1
    work = assignment(job)
    drawn = [work.job.draw(epoxy, repeat).defective for repeat in work.job.repeats()]
    unused = np.setdiff1d(work.job.final_draw(epoxy).defective, np.concatenate(drawn))
    with_inverted(monkeypatch, unused)
    before, after = learnt(run), learnt(run_inline(job))
    assert [unit for (unit, file), one in before.items() if after[unit, file] != one] == [
        "final-seed0"
    ]


def test_the_final_detector_is_the_best_on_validation_data(epoxy):
    run = run_inline(
        QUICK_COMPARISON | {"augmentations": "none,oversampling", "promote_as": "drops"}
    )
    metrics = run.state().metrics
    best = metrics["methods"][metrics["best"]]
    assert run.unit("final-seed0").details["method"] == method_name(
        ("compact", best["augmentation"])
    )
    assert api.promote(run.id, "drops").origin["unit"] == "final-seed0"


def test_synthesize_transplants_unless_the_job_sets_a_generator(epoxy, nothing_screened_out):
    assert assignment(QUICK_SYNTHESIS).job.method == "cyclegan"
    job = {key: value for key, value in QUICK_SYNTHESIS.items() if key != "generator"}
    run = run_inline(job | {"real_defects": None, "save_as": "grafts"})
    assert stored_work(run).job.method == "transplant"
    assert set(Dataset.open("grafts").table.label) == {"excess", "missing", "too-little"}
    assert "the defects alone" in api.report(run.id)["html"]


def test_a_generator_that_copies_gives_no_data_set(epoxy, monkeypatch):
    forward = Generator.forward
    monkeypatch.setattr(Generator, "forward", lambda self, x: x + 0 * forward(self, x))
    run = run_inline(QUICK_SYNTHESIS | {"save_as": "copies"})
    assert (run.state().metrics["copied"], run.state().metrics["kept"]) == (24, 0)
    assert not Dataset.exists("copies")


def test_synthetic_images_train_only_where_their_lineage_allows(
    epoxy, wafers, nothing_screened_out
):
    run_inline(QUICK_SYNTHESIS | {"save_as": "more"})
    more = Dataset.open("more")
    assert (more.title, set(more.table.split), more.record.rows) == (
        "more (synthetic)",
        {"train"},
        24,
    )
    training = QUICK_TRAINING | {"dataset": "epoxy", "synthetic": "more"}
    assert "and 24 synthetic images" in api.report(run_inline(training).id)["html"]
    comparison = QUICK_COMPARISON | {"synthetic": "more", "augmentations": "stored"}
    added = run_inline(comparison).unit_folder("compact-stored-seed0") / "added.parquet"
    assert added.read_table().added.tolist() == [24]
    for job, cause in [
        (comparison | {"seeds": 2}, "saw labels that seed 1 does not hold"),
        (
            comparison | {"folds": 2, "real_defects": None, "false_alarm_rate": 0.5},
            "saw labels that seed 0 does not hold",
        ),
        (training | {"dataset": "wafers"}, "not in the train split"),
        (training | {"synthetic": "wafers"}, "has no lineage"),
        (training | {"size": 64}, "no larger size"),
        (QUICK_TRAINING | {"dataset": "more"}, "holds only generated defects"),
    ]:
        with pytest.raises(UserError, match=cause):
            assignment(job)


def test_synthetic_images_have_the_sources_channels_and_depth(
    tmp_path, workspace, nothing_screened_out
):
    for number in range(12):
        path = tmp_path / "in/train" / ("good" if number else "bad") / f"{number}.png"
        deep = write_image(path, number, (32, 32)).astype(np.uint16) * 8 + 1000
        Image.fromarray(deep).save(path)
    api.import_dataset(tmp_path / "in", name="epoxy")
    run_inline(QUICK_SYNTHESIS | {"real_defects": 1, "save_as": "more"})
    more = Dataset.open("more")
    frame = images.decode(next(iter(more.files(more.table.shard[0]).values())))
    assert (frame.dtype, frame.shape, more.record.levels) == (np.uint16, (32, 32, 1), (0, 4095))
    assert 1000 - 8 <= frame.min() < frame.max() <= 3040 + 8  # a grey level is 16 wide


def test_the_default_takes_wide_frames_no_sharper_than_its_stored_defects(
    tmp_path, workspace, nothing_screened_out, untrained_weights
):
    folders = ["train/good"] * 4 + ["validation/good"] * 7 + ["train/bad"]
    for number, folder in enumerate(folders):
        write_image(tmp_path / "in" / folder / f"{number}.png", number, (240, 480))
    dataset = Dataset.open(api.import_dataset(tmp_path / "in", name="epoxy").dataset)
    few = {"real_defects": 1, "synthetic_images": 2, "restorer_steps": 1}
    run_inline(QUICK_SYNTHESIS | few | {"method": "transplant", "size": 224, "save_as": "more"})
    job = QUICK_COMPARISON | few | {"recognisers": "default", "size": "auto"}
    for keys, size in [({}, 448), ({"synthetic": "more", "augmentations": "stored"}, 224)]:
        cut, settings = assignment(job | keys).job.detector_input(dataset, "default")
        assert (cut.size, settings["aspect"]) == (size, 2)


@pytest.mark.slow
def test_the_default_finds_and_places_a_defect_with_no_example(
    tmp_path, workspace, untrained_weights
):
    for number, split in enumerate(["train"] * 8 + ["validation"] * 7 + ["test"] * 2):
        pixels = write_image(
            path := tmp_path / "in" / split / "good" / f"{number}.png", number, (64, 96)
        )
        Image.fromarray(pixels := pixels // 16 + 100).save(path)
    pixels[8:20, 66:84] = 255
    (spot := tmp_path / "in/test/spot").mkdir()
    Image.fromarray(pixels).save(spot / "1.png")
    api.import_dataset(tmp_path / "in", name="epoxy")
    run = run_inline(
        QUICK_COMPARISON | {"recognisers": "default", "real_defects": 0, "size": "auto"}
    )
    assert "Where the defect is" in api.report(run.id)["html"]
    api.promote(run.id, "spots")
    [answer] = api.predict("spots", spot)["predictions"]
    assert (answer["label"], np.shape(answer["heatmap"])) == ("defective", (16, 24))
    assert (66 <= answer["defect_x"] < 84, 8 <= answer["defect_y"] < 20) == (True, True)
    assert (
        api.evaluate("spots", "epoxy")["metrics"]["accuracy"]
        == run.state().metrics["methods"][0]["accuracy"]
    )


def test_clusters_need_no_labels_and_take_the_users_names(tmp_path, workspace):
    for number in range(20):
        pixels = write_image(path := tmp_path / "in" / f"{number:02}.png", number)
        Image.fromarray(pixels // 4 + 190 * (number % 2)).save(path)
    api.import_dataset(tmp_path / "in", name="blind")
    job = {"kind": "cluster", "dataset": "blind", "recogniser": "autoencoder_kmeans", "size": 16}
    api.promote(run_inline(job | {"epochs": 2, "names": ["a", "b"]}).id, "blind")
    labels = [answer["label"] for answer in api.predict("blind", tmp_path / "in")["predictions"]]
    assert labels in (["a", "b"] * 10, ["b", "a"] * 10)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"good": "god"}, "Did you mean 'good'"),
        ({"real_defects": 99}, "real_defects is 99"),
        ({"real_defects": 0}, "With no real defect"),
        ({"false_alarm_rate": 0.01}, "takes 230 held-out good images"),
        ({"augmentations": "clasic"}, "Did you mean 'classic'"),
        ({"paper_protocol": True}, "add a CycleGAN"),
    ],
)
def test_a_comparison_that_cannot_work_is_refused(epoxy, changes, cause):
    with pytest.raises(UserError, match=cause):
        assignment(QUICK_COMPARISON | changes)


@pytest.mark.parametrize(("added", "share", "real"), [(0, 0.5, 100), (30, 0.5, 50), (30, 0, 4)])
def test_balancing_repeats_defects_to_match_the_good_images(added, share, real):
    examples = Examples(ArrayCrops(torch.zeros(104 + added, 1, 1, 1, dtype=torch.uint8)), 100, 4)
    rows, labels = examples.rows_and_labels(True, share)
    assert (np.bincount(labels).tolist(), np.isin(rows, range(100, 104)).sum()) == (
        [100, 100],
        real,
    )


@pytest.mark.slow
def test_the_default_on_real_weights_catches_epoxy_defects(epoxy, real_weights):
    run = run_inline(QUICK_COMPARISON | {"recognisers": "default", "size": "auto"})
    assert run.state().metrics["methods"][0]["auroc"] > 0.85
