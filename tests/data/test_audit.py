import numpy as np
import pytest
from PIL import Image

from defectfarm import api
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError


def picture(seed):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 6), dtype=np.uint8)
    return Image.fromarray(coarse).resize((64, 64), Image.Resampling.BICUBIC)


@pytest.fixture
def manifest_of(tmp_path, workspace):
    for seed in range(20):
        picture(seed).save(tmp_path / f"{seed}.png")
        picture(seed).resize((96, 96)).save(tmp_path / f"{seed}.jpg", quality=85)

    def write(*rows, header="image,label,wafer,split"):
        (tmp_path / "m.csv").write_text("\n".join([header, *rows]))
        return tmp_path / "m.csv"

    return write


def test_near_duplicates_are_named_and_stay_in_one_split(manifest_of):
    rows = [f"{n}.{kind},a,," for n in range(20) for kind in ("png", "jpg")]
    notes = api.import_dataset(manifest_of(*rows), name="d")["notes"]
    assert notes[0].startswith("20 pairs of images are near duplicates: ")
    splits = Dataset.open("d").table.split.to_numpy().reshape(20, 2)
    assert (splits[:, 0] == splits[:, 1]).all()
    assert len(set(splits[:, 0])) == 3


def test_near_duplicates_with_two_labels_or_splits_are_named(manifest_of):
    notes = "".join(api.inspect(manifest_of("0.png,a,,train", "0.jpg,b,,test"))["notes"])
    for finding in ("on both sides of a split", "with two labels", "'a' is too small to split"):
        assert finding in notes


def test_good_dies_that_all_look_alike_are_no_duplicates(tmp_path):
    noise = np.random.default_rng(0).normal(0, 3, (60, 64, 64))
    for number, die in enumerate((np.asarray(picture(0)) + noise).clip(0, 255)):
        Image.fromarray(die.astype(np.uint8)).save(tmp_path / f"{number}.png")
    assert api.inspect(tmp_path)["notes"] == []


def test_all_bad_rows_are_listed_or_skipped(manifest_of):
    good = ["0.png,Void,,", "1.png,Void,,"]
    bad = [
        "2.png,void,,",
        "3.png,a,,",
        "3.png,b,,",
        "4.png,a,b,c,d",
        *(f"no{n}.png,a,," for n in range(30)),
    ]
    with pytest.raises(UserError, match="'void' differs from 'Void' only in case") as refusal:
        api.import_dataset(manifest_of(*good, *bad), name="d")
    assert str(refusal.value).count("m.csv, row") == len(bad) + 2  # two rows name each other
    found = api.import_dataset(manifest_of(*good, *bad), name="d", skip_bad_rows=True)
    assert (found["classes"], len(found["problems"])) == ({"Void": 2}, len(bad))


def test_adding_keeps_ids_labels_splits_and_earlier_versions(manifest_of, workspace):
    first = api.import_dataset(manifest_of(*(f"{n}.png,b,w{n}," for n in range(10))), name="d")
    before = Dataset.open("d").table
    tomorrow = manifest_of("0.png,,w0,", *(f"{10 + n}.png,a,w{n}," for n in range(10)))
    added = api.import_dataset(tomorrow, name="d", add=True)
    after, kept = Dataset.open("d").table, ["id", "label", "split"]
    assert added["added"] == 10
    assert after[kept][:10].equals(before[kept])
    assert after.split[10:].tolist() == before.split.tolist()

    files = sorted(workspace.rglob("*"))
    again = api.import_dataset(tomorrow, name="d", add=True)
    assert (again["added"], again["version"]) == (0, added["version"])
    assert sorted(workspace.rglob("*")) == files
    earlier = Dataset.open("d", first["version"])
    assert earlier.record.classes == ["b"]
    assert len(earlier.pixels(earlier.preprocessing("frame", 8))) == 10


def test_a_stored_label_changes_only_when_asked(manifest_of):
    first = api.import_dataset(manifest_of("0.png,a,,", "1.png,,,"), name="d")
    assert api.import_dataset(manifest_of("1.png,b,,"), name="d", add=True)["relabelled"] == 1
    with pytest.raises(UserError, match="stored as 'a'; --relabel"):
        api.import_dataset(manifest_of("0.png,c,,"), name="d", add=True)
    assert api.import_dataset(manifest_of("0.png,c,,"), name="d", relabel=True)["rows"] == 2
    assert Dataset.open("d").table.label.tolist() == ["c", "b"]
    assert Dataset.open("d", first["version"]).table.label.tolist() == ["a", ""]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2.png,a,w0,test", "the stored 0.png is in train"),
        ("1.png,a,w0,", "stored in different splits"),
    ],
)
def test_an_addition_cannot_leak_across_stored_splits(manifest_of, row, cause):
    api.import_dataset(manifest_of("0.png,a,w0,train", "1.png,a,w1,test"), name="d")
    with pytest.raises(UserError, match=cause):
        api.import_dataset(manifest_of(row), name="d", add=True)


def test_an_interrupted_addition_leaves_the_data_set(manifest_of, workspace, monkeypatch):
    api.import_dataset(manifest_of("0.png,a,,"), name="d")
    files, record = sorted(workspace.rglob("*")), Dataset.open("d").record
    save = type(record).save

    def interrupt(self, location):
        if location.name == "dataset.json":
            raise KeyboardInterrupt
        save(self, location)

    monkeypatch.setattr(type(record), "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        api.import_dataset(manifest_of("1.png,a,,"), name="d", add=True)
    assert (sorted(workspace.rglob("*")), Dataset.open("d").record) == (files, record)
