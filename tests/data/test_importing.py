import shutil
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image

from defectfarm import api
from defectfarm.data.ingest import importing
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from tests.helpers import write_image


@pytest.fixture
def source(tmp_path, workspace):
    for number in range(4):
        write_image(tmp_path / "in" / f"{number}.png", number, (40, 60))

    def write(text):
        (tmp_path / "in/m.csv").write_text(text)
        return tmp_path / "in/m.csv"

    return write


def test_any_crop_can_be_cut_after_the_source_is_gone(source, tmp_path):
    original = write_image(tmp_path / "copy.png", 1, (40, 60))
    path = source("image,pixel_x,pixel_y,tool\n0.png,5,5,A\n1.png,30,20,B\n1.png,10,12,C")
    assert api.import_dataset(path, name="d")["rows"] == 3
    shutil.rmtree(path.parent)
    dataset = Dataset.open("d")
    assert dataset.table["meta.tool"].tolist() == ["A", "B", "C"]
    for half in (4, 10):
        pixels = dataset.pixels(dataset.preprocessing(2 * half, 2 * half))
        assert (pixels[1, ..., 0] == original[20 - half : 20 + half, 30 - half : 30 + half]).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image\n0.png\ngone.png", r"row 3: cannot read .*gone.png: No such file"),
        ("image\nm.csv", "row 2: not a PNG, JPEG, TIFF, BMP, WebP or PNM image"),
        ("image,pixel_x,pixel_y\n0.png,60,3", "outside the 60 × 40 px frame"),
        ("image,label\n0.png,a\n0.png,b", "row 3: labelled 'b', but the same defect is 'a'"),
        (
            "image,wafer,split\n0.png,w,train\n1.png,w,test",
            "row 3: it is in test and .*row 2 is in train",
        ),
    ],
)
def test_a_problem_is_listed_by_inspect_and_stops_the_import(source, workspace, text, cause):
    assert api.inspect(source(text))["problems"]
    with pytest.raises(UserError, match=cause):
        api.import_dataset(source(text), name="d")
    assert list(workspace.glob("datasets/*")) == []


def test_a_repeated_defect_counts_once_and_keeps_its_label(source):
    found = api.inspect(source("image,label\n0.png,\n0.png,a"))
    assert (found["rows"], found["classes"]) == (1, {"a": 1})


def test_importing_again_changes_nothing_and_other_data_is_refused(source):
    first = api.import_dataset(source("image\n0.png"), name="d")
    assert api.import_dataset(source("image\n0.png"), name="d") == first
    with pytest.raises(UserError, match="already named 'd'"):
        api.import_dataset(source("image\n1.png"), name="d")
    assert Dataset.open("d").record.version == first["version"]


def test_an_interrupted_import_leaves_nothing(source, workspace, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(importing.DatasetRecord, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        api.import_dataset(source("image\n0.png"), name="d")
    assert list((workspace / "datasets").iterdir()) == []


def test_12_bit_images_share_one_scale(source, tmp_path):
    for name, top in (("dim", 1000), ("bright", 4000)):
        Image.fromarray(np.uint16([[0, top], [0, 0]])).save(tmp_path / f"in/{name}.png")
    api.import_dataset(source("image\ndim.png\nbright.png"), name="d")
    dataset = Dataset.open("d")
    assert dataset.pixels(dataset.preprocessing("frame", 2)).max((1, 2, 3)).tolist() == [62, 249]


def test_generated_wafers_are_seeded_unbalanced_and_called_synthetic(wafers, tmp_path):
    from defectfarm.data.demo import generate

    again = api.inspect(generate("demo-wafers", tmp_path, count=10))
    assert again["classes"] == wafers.table.label.value_counts().to_dict()
    assert len(again["classes"]) == 6
    assert again["classes"]["void"] < again["rows"] / 20
    assert wafers.title == "wafers (synthetic)"


def test_two_copies_of_a_frame_with_different_defects_both_keep_their_pixels(
    source, tmp_path, monkeypatch
):
    monkeypatch.setattr("defectfarm.data.ingest.scanning._FRAMES_A_TASK", 1)  # a shard for each
    shutil.copy(tmp_path / "in/0.png", tmp_path / "in/copy.png")
    api.import_dataset(source("image,pixel_x,pixel_y\n0.png,10,10\ncopy.png,30,20"), name="d")
    dataset, original = Dataset.open("d"), write_image(tmp_path / "again.png", 0, (40, 60))
    pixels = dataset.pixels(dataset.preprocessing(4, 4))[..., 0]
    assert (pixels == [original[8:12, 8:12], original[18:22, 28:32]]).all()


def test_the_next_import_clears_only_what_a_killed_one_left_a_day_ago(
    source, workspace, monkeypatch
):
    stamp = importing.unique_stamp
    with monkeypatch.context() as last_week:
        last_week.setattr(importing, "unique_stamp", lambda ago=None: stamp(timedelta(days=7)))
        api.import_dataset(source("image\n0.png"), name="d")
    killed, at_work = (workspace / "datasets/d/frames" / stamp(timedelta(days)) for days in (2, 0))
    for folder in (killed, at_work):
        folder.mkdir()
        (folder / "0.parquet").touch()
    api.import_dataset(source("image\n1.png"), name="d", add=True)
    assert (killed.exists(), at_work.exists()) == (False, True)
    assert all(map(Dataset.open("d").files, Dataset.open("d").table.shard))


def test_several_processes_store_what_one_does(manifest, wafers, workspace, monkeypatch):
    monkeypatch.setattr("defectfarm.data.ingest.scanning._SECONDS_A_PROCESS", 1e-9)
    monkeypatch.setattr("defectfarm.data.ingest.scanning.cores", lambda: 2)
    assert api.import_dataset(manifest, name="d")["version"] == wafers.record.version
    stored = Dataset.open("d")
    assert stored.table.shard.nunique() == 8 > wafers.table.shard.nunique()
    assert set(stored.table.frame) == {f for s in set(stored.table.shard) for f in stored.files(s)}


def test_duplicates_and_skipped_files_are_counted(source, tmp_path):
    shutil.copy(tmp_path / "in/0.png", tmp_path / "in/copy.png")
    path = source("image,split\n0.png,\ncopy.png,\n1.png,odd\n2.png,odd\n2.png,\ngone.png,")
    assert api.inspect(path).passed_over["duplicate images"] == 1
    counts = api.import_dataset(path, name="d", skip_bad_rows=True).passed_over
    assert counts["duplicate images"] == counts["images left out by --skip-bad-rows"] == 1
