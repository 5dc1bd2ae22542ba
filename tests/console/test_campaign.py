import numpy as np
import pandas as pd
import pytest
import torch

from defectfarm import api
from defectfarm.console.campaign import Campaign
from defectfarm.console.event_log import Event, EventLog
from defectfarm.console.finishing import store_labels
from defectfarm.console.query_selector import QuerySelector
from defectfarm.console.review_queue import take_in
from defectfarm.data import images
from defectfarm.data.defects import defect_names
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.monitoring import prediction_log
from tests.helpers import QUICK_LABELLING, command
from tests.line import NAME, pictures


def do(log, action, rows=(), **fields):
    event = Event(
        action=action, by="Ana", defects=log.dataset.table.id[list(rows)].tolist(), **fields
    )
    log.record(event)
    return event


@pytest.fixture
def log(unlabelled):
    log = EventLog(Dataset.open(unlabelled[0]))
    log.train = np.flatnonzero(log.dataset.table.split == "train")
    for name, row in zip("ab", log.train, strict=False):
        do(log, "add", name=name)
        do(log, "label", [row], name=name)
    return log


def test_a_merge_can_be_undone_and_a_late_label_follows_a_rename(log):
    rows = log.train[:3]
    merge = do(log, "rename", name="a", to="b")
    assert (log.classes, log.labels[rows].tolist()) == (["b"], ["b", "b", ""])
    do(log, "undo", to=merge.key)
    do(log, "rename", name="a", to="c")
    log.record(do(log, "label", rows[2:], name="a"))
    for opened in (log, EventLog(log.dataset)):
        assert (opened.classes, opened.labels[rows].tolist()) == (["c", "b"], ["c", "b", "c"])
        assert opened.looks[rows[2]] == 1


def test_what_would_spoil_the_labels_is_refused(log):
    test_row = np.flatnonzero(log.dataset.table.split == "test")[:1]
    for cause, action, rows, fields in [
        ("not a defect of the train", "label", test_row, {"name": "a"}),
        ("no class 'z'", "label", log.train[:1], {"name": "z"}),
        ("only in case", "add", [], {"name": "A"}),
        ("needs a name", "rename", [], {"name": "a", "to": " "}),
    ]:
        with pytest.raises(UserError, match=cause):
            do(log, action, rows, **fields)


def test_stored_labels_say_who_and_when_and_a_later_correction_stands(log, manifest):
    name, row = log.dataset.record.name, log.train[0]
    stored = store_labels(name)
    defect = stored.table.iloc[row]
    assert (defect.label, defect["meta.labelled_by"]) == ("a", "Ana")
    assert pd.Timestamp(defect["meta.labelled_at"]) <= pd.Timestamp.now("UTC")
    assert store_labels(name).record.version == stored.record.version
    correction = stored.table[row : row + 1][["image", "pixel_x", "pixel_y"]].assign(label="z")
    correction.to_csv(manifest.with_name("correction.csv"), index=False)
    api.import_dataset(manifest.with_name("correction.csv"), name=name, relabel=True)
    assert EventLog(Dataset.open(name)).labels[row] == "z"


def test_tabs_get_different_defects_with_a_share_of_checks_and_none_of_the_test_split(unlabelled):
    campaign = Campaign.open(unlabelled[0])
    first, second = (campaign.hand_out(tab, [], 50) for tab in "ab")
    splits = campaign.dataset.table.split[first + second].value_counts()
    assert len({*first, *second}) == 100
    assert splits.to_dict() == {"train": 85, "validation": 15}


def test_a_wrong_label_comes_back_once_and_checks_train_nothing(wafers, unlabelled):
    campaign = Campaign.open(unlabelled[0], [*QUICK_LABELLING, "epochs=30", "use_pool=false"])
    log, splits = campaign.log, campaign.dataset.table.split
    train = np.flatnonzero(splits == "train")
    for name in wafers.record.classes:
        do(log, "add", name=name)
        do(
            log,
            "label",
            np.flatnonzero((splits != "test") & (wafers.table.label == name)),
            name=name,
        )
    wrong = train[wafers.table.label[train] == "particle"][:5]
    do(log, "label", wrong, name="good")
    log.looks.subtract(wrong.tolist())

    def selection(labels):
        return QuerySelector(campaign.dataset, campaign.job, torch.device("cpu")).select(
            labels, log.classes, []
        )

    campaign.take(selection(log.codes()))
    assert len(set(wrong) & set(campaign.selection.doubted)) >= 3
    assert len(campaign.selection.doubted) < len(train) / 20
    other_checks = np.where(splits == "validation", 0, log.codes())
    assert selection(other_checks).suggestions == campaign.selection.suggestions
    assert campaign.status()["accuracy"]["checks"] == (splits == "validation").sum()

    [row] = campaign.hand_out("a", [], 1)
    assert campaign.purpose(row) == "second look"
    do(log, "label", [row], name=log.labels[row])
    assert row not in campaign.hand_out("a", [], 100)


def test_a_batch_goes_out_and_comes_back_as_excel_saves_it(unlabelled, tmp_path):
    name, truth = unlabelled
    file = api.send_batch(name, tmp_path / "one", *QUICK_LABELLING, count=40)["batch"]
    batch = pd.read_csv(file)
    assert all((tmp_path / "one" / image).is_file() for image in [*batch.image, *batch.frame])
    labels = ["=" + truth[image[7:-4]] for image in batch.image]
    filled = batch.assign(label=["'" + label for label in labels[:-1]] + [""])
    filled.assign(image=[*filled.image[:-1], "other.png"]).to_csv(file, index=False)
    with pytest.raises(UserError, match="row 41: the image is not from this campaign"):
        api.take_batch(name, file)
    filled.to_csv(file, sep=";", index=False, encoding="utf-8-sig")
    assert api.take_batch(name, file, "Bo") == {
        "labelled": 39,
        "blank": 1,
        "new_classes": sorted(set(labels[:-1])),
    }
    assert api.take_batch(name, file)["labelled"] == 0

    second = pd.read_csv(api.send_batch(name, tmp_path / "two", count=20)["batch"])
    assert not set(second.image) & set(batch.image)
    assert second.suggestion.dropna().str.startswith("'=").sum() >= 15


def import_label(log, manifest, row, label, **options):
    file = manifest.with_name("correction.csv")
    rows = log.dataset.table[row : row + 1][["image", "pixel_x", "pixel_y"]]
    rows.assign(label=label).to_csv(file, index=False)
    api.import_dataset(file, name=log.dataset.record.name, **options)


def test_the_later_label_wins_between_a_campaign_and_an_import(log, manifest):
    name, row = log.dataset.record.name, log.train[0]
    with pytest.raises(UserError, match="stored as 'a'; --relabel"):
        import_label(log, manifest, row, "z", add=True)
    import_label(log, manifest, row, "z", relabel=True)
    assert store_labels(name).table.label[row] == "z"

    do(EventLog(Dataset.open(name)), "label", [row], name="b")
    import_label(log, manifest, row, "z", add=True)  # it only repeats what is stored
    assert EventLog(Dataset.open(name)).labels[row] == "b"
    import_label(log, manifest, row, "z", relabel=True)
    assert store_labels(name).table.label[row] == "z"


def test_unstored_labels_are_shown_and_deleting_them_takes_force(log):
    name = log.dataset.record.name
    assert api.show("datasets", name)["unstored_labels"] == 2
    assert "has 2 labels that only its campaign holds" in command("datasets", "delete", name).stderr
    assert len(EventLog(Dataset.open(name)).unstored()) == 2
    command("datasets", "delete", name, "--force", check=True)
    assert not Dataset.exists(name)


def test_a_batch_with_only_its_header_is_refused(log, tmp_path):
    (tmp_path / "batch.csv").write_text("image,label\n")
    with pytest.raises(UserError, match="a header and no rows"):
        api.take_batch(log.dataset.record.name, tmp_path / "batch.csv")


def test_a_class_keeps_its_key_through_merges_stores_and_imports(log, manifest):
    name = log.dataset.record.name
    log.fix_keys()
    _, mistake, _ = (do(log, "add", name=added) for added in ("zero labels", "mistake", "d"))
    do(log, "undo", to=mistake.key)
    do(log, "rename", name="a", to="b")
    do(log, "rename", name="d", to="c")
    expected = ["", "b", "zero labels", "", "c"]
    assert log.keys == expected
    store_labels(name)
    import_label(log, manifest, log.train[5], "A first", relabel=True)
    assert Campaign.open(name).log.keys == [*expected, "A first"]
    import_label(log, manifest, log.train[6], "A before", relabel=True)
    do(log := Campaign.open(name).log, "delete", name="b")
    assert log.keys == ["", "", *expected[2:], "A first", "A before"]
    assert "b" not in log.labels


def filled(log, tmp_path, labels, rows):
    names = [f"images/{id_}.png" for id_ in log.dataset.table.id[rows]]
    pd.DataFrame({"image": names, "label": labels}).to_csv(tmp_path / "batch.csv", index=False)
    return tmp_path / "batch.csv"


def test_a_batch_leaves_later_labels_and_makes_no_class_of_a_slip(log, tmp_path):
    name, rows = log.dataset.record.name, log.train[:4]
    do(log, "rename", name="a", to="scratch")
    do(log, "rename", name="b", to="scratch")
    do(log, "add", name="pit")
    store_labels(name)
    do(log, "skip", rows, of_a_batch=True)
    do(log, "label", rows[3:], name="pit")
    with pytest.raises(UserError, match=r"row 3: 'scrach' is no class\. Did you mean 'scratch'"):
        api.take_batch(name, filled(log, tmp_path, ["pit", "scrach", "b", "b"], rows))
    file = filled(log, tmp_path, ["pit", "scratchy", "b", "b"], rows)
    taken = api.take_batch(name, file, new_classes=["scratchy"])
    assert (taken.new_classes, len(taken.kept)) == (["scratchy"], 1)
    log.refresh()
    assert log.labels[rows].tolist() == ["pit", "scratchy", "scratch", "pit"]
    assert api.take_batch(name, file, overwrite=True).labelled == 1


def test_a_batch_takes_the_name_that_the_page_shows(log, tmp_path):
    defects = log.dataset.table.iloc[log.train[10:12]]
    names = [defect_names(defects)[0], defects.image.iloc[1].rpartition("/")[2]]
    pd.DataFrame({"image": names, "label": "a"}).to_csv(tmp_path / "own.csv", index=False)
    assert api.take_batch(log.dataset.record.name, tmp_path / "own.csv").labelled == 2


def test_a_queued_copy_of_a_test_image_stays_out_of_training(own_line):
    dataset = Dataset.open(NAME)
    sealed = dataset.frame_reader()(dataset.rows("test")[0], "defect")
    frames = [sealed, pictures(["new"], 9)[0, ..., None]]
    prediction_log.append(NAME, [{"files": {"defect": images.encode(f)}} for f in frames], 10**6)
    joined, kept = take_in(NAME)
    assert joined.startswith("1 defect from")
    assert "copy of a validation or test image" in kept
