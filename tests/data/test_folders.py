import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from defectfarm import api
from defectfarm.data.ingest.reading import read_sources
from defectfarm.data.ingest.survey import survey
from defectfarm.errors import UserError


def write(root, *names):
    """Each image is noise of its own. A name that starts with `=` is drawn as a mask."""
    for name in names:
        (path := root / name.removeprefix("=")).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(zlib.crc32(os.fsencode(name))).integers(256, size=(16, 16))
        if name.startswith("="):
            pixels = np.pad(np.full((4, 4), 255), 6)
        if path.suffix.lower() in (".png", ".jpg", ".bmp"):
            Image.fromarray(pixels.astype(np.uint8)).save(path)
        else:
            path.write_text("a note")
    return root


def reading(root, **options):
    source = read_sources([root], **options)
    return {row.image: f"{row.label}|{row.split}" for row in source.table.itertuples()}, source


@pytest.mark.parametrize(
    "expected",
    [
        {"1.png": "|", "2.png": "|"},
        {"pit/1.png": "pit|", "scratch/2.PNG": "scratch|"},
        {"train/a/1.png": "a|train", "val/b/2.png": "b|validation"},
        {"NEU/v2/Training Set/a/1.png": "a|train", "NEU/v2/test_images/b/1.png": "b|test"},
        {"a/train/1.png": "a|train", "b/train/1.png": "b|train", "a/Test/1.png": "a|test"},
        {"train/images/a/1.png": "a|train", "validation/images/b/1.png": "b|validation"},
        {"train/a/1.png": "a|train", "train/b/1.png": "b|train", "test/1.png": "|test"},
        {"train/a/1.png": "a|train", "val/b/1.png": "b|validation", "unlabeled/x/1.png": "|"},
        {"a/1.png": "a|", "b/1.png": "b|", "test/a/2.png": "a|test", "test/b/2.png": "b|test"},
        {"a/1.png": "a|", "b/1.png": "b|", "no_label/1.png": "|", "2.png": "|"},
        {"set/a/1.png": "a|", "set/b/1.png": "b|", "set/b/2.png": "b|", "set/cover.png": "|"},
        {"OK/1.png": "OK|", "NG/pit/1.png": "NG/pit|", "NG/dent/1.png": "NG/dent|"},
        {"a/1.png": "a|", "a/2.png": "a|", "a/more/3.png": "a|", "b/1.png": "b|"},
        {"lot7/a/1.png": "a|", "lot8/a/1.png": "a|", "lot8/b/2026-01-02/1.png": "b|"},
        {"wafer_01/1.png": "|", "wafer_02/1.png": "|"},
        {"images/1.png": "|"},
        {"cells-main/images/1.png": "|"},
        {"cells/train/1.png": "|train", "cells/test/1.png": "|test"},
        {"mask/1.png": "mask|", "pit/1.png": "pit|", "mask/mask_2.png": "mask|"},
        {"a/1.png": "a|", "a/1.jpg": "a|", "b/1.png": "b|"},
    ],
    ids=lambda expected: next(iter(expected)),
)
def test_folders_give_classes_and_splits(tmp_path, expected):
    found, source = reading(write(tmp_path, *expected))
    assert (found, source.passed_over) == (expected, {})


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (["=ground_truth/pit/1_mask.png", "=ground_truth/dent/7.png"], "masks"),
        (["=train/pit/1_mask.png", "=train/pit/1_GT.png", "=train/pit/1_label.bmp"], "masks"),
        (["=train/pit/1.png", "=test/dent/2.png"], "masks"),
        (["=train/pit/Label/1.png", "=Masks/pit/1.png"], "masks"),
        (["train/pit/1_ref.png"], "reference images"),
        (["train/pit/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg", "__MACOSX/train/1.jpg"], "previews"),
        ([".git/a.png", "train/pit/._1.jpg"], "hidden"),
        (["train/pit/9.gif"], "images in a format"),
        (["README.md", "train/Thumbs.db"], "files that are not images"),
        (["runs/classify/train/results.png", "cover.png"], "images outside the split"),
        ([os.fsdecode(b"\xb8\xde.txt")], "other files whose names"),
    ],
)
def test_other_files_are_counted_and_change_nothing(tmp_path, files, reason):
    write(tmp_path, "train/pit/1.jpg", "train/dent/3.jpg", "test/dent/2.jpg")
    expected, _ = reading(tmp_path)
    found, source = reading(write(tmp_path, *files))
    [(said, count)] = source.passed_over.items()
    assert (found, count, said[: len(reason)]) == (expected, len(files), reason)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["a/1.png", "b/1.png", "test/1.png"], "test looks like a split, and a, b"),
        (["nut/train/ok/1.png", "cap/train/ok/1.png"], "cap, nut each have splits and classes"),
        (["A/pit/1.png", "A/ok/1.png", "B/pit/1.png", "B/ok/1.png"], "the outer or the inner"),
        (["train/test/1.png"], "names two splits"),
        ([f"part{n}/1.png" for n in range(20)], "classes or numbered parts"),
        (["a/1.png", "a/2.png", "=out/1.png", "=out/2.png"], "out could be a class or hold masks"),
    ],
)
def test_two_readings_are_refused_but_do_not_stop_a_prediction(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        reading(write(tmp_path, *files))
    assert len(reading(tmp_path, to_predict=True)[0]) == len(files)


def test_a_link_neither_renames_a_class_nor_leads_in_a_circle(tmp_path):
    root = write(tmp_path / "set", "pit/1.png", "scratch/1.png")
    (root / "latest").symlink_to("scratch")
    (root / "pit/up").symlink_to(tmp_path)
    (root / "dent").symlink_to(write(tmp_path / "elsewhere", "1.png"))
    (root / "gone.json").symlink_to("nowhere")
    os.mkfifo(root / "pipe.csv")
    found, source = reading(root)
    assert sorted(found.values()) == ["dent|", "pit|", "scratch|"]
    assert source.passed_over.total() == 4


def test_an_image_whose_name_is_not_utf8_is_one_problem(tmp_path):
    result = api.inspect(write(tmp_path, "a/1.png", os.fsdecode(b"a/\xb5.png")))
    assert result.usable == 1
    assert result.problems == [rf"{tmp_path}/a/\xb5.png: its name is not UTF-8 text: rename it"]


def test_a_folder_is_read_by_its_manifests(tmp_path):
    write(tmp_path, "images/1.png", "images/2.png", "images/2_ref.png", "images/3.png")
    (tmp_path / "train.csv").write_text("image,reference,label\nimages/1.png,images/2_ref.png,a")
    (tmp_path / "test.csv").write_text("image,reference,label\nimages/2.png,images/2_ref.png,b")
    (tmp_path / "out.csv").write_text("image,label,confidence,review\nimages/3.png,a,0.9,False")
    found, source = reading(tmp_path)
    assert found == {"images/1.png": "a|train", "images/2.png": "b|test"}
    assert sorted(source.passed_over) == [
        "images that no annotation, manifest or KLARF file lists",
        "tables of a model's predictions",
    ]
    (tmp_path / "old.csv").write_text("image,label\nimages/1.png,b")
    with pytest.raises(UserError, match=r"old\.csv and train\.csv both list images/1\.png"):
        reading(tmp_path)


def test_a_prediction_also_takes_the_images_that_a_manifest_leaves_out(tmp_path):
    (write(tmp_path, "1.png", "2.png") / "m.csv").write_text("image,pixel_x,pixel_y\n1.png,3,4")
    table = read_sources([tmp_path], to_predict=True).table
    assert table.pixel_x.fillna(0).set_axis(table.image).to_dict() == {"1.png": 3, "2.png": 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,label\na/1.png,b\nb/1.png,b\nb/2.png,b\nb/3.png,a", "gives b/3.png|gives a/1.png"),
        ("image\na/1.png\nb/1.png\nb/2.png", "gives no labels"),
        ("image,label\na/1.png,a", "lists less than half"),
    ],
)
def test_a_manifest_that_contradicts_the_class_folders_is_refused(tmp_path, text, cause):
    (write(tmp_path, "a/1.png", "b/1.png", "b/2.png", "b/3.png") / "m.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        reading(tmp_path)


def test_labels_in_a_table_that_is_no_manifest_are_not_lost(tmp_path):
    (write(tmp_path, "images/1.png") / "labels.csv").write_text("images/1.png  1.0  mono\n")
    with pytest.raises(UserError, match=r"labels\.csv names its images.*--column image="):
        reading(tmp_path)


def test_annotations_in_an_unknown_format_do_not_leave_folders_as_classes(tmp_path):
    write(
        tmp_path, "41/1_test.png", "41/1_temp.png", "41_not/1.txt", "42/2_test.png", "42_not/2.txt"
    )
    with pytest.raises(UserError, match="seem to be annotations"):
        reading(tmp_path)


def test_visa_lists_its_images_from_the_folder_above(tmp_path):
    good, bad = "nut/Data/Images/Normal/0.JPG", "nut/Data/Images/Anomaly/0.JPG"
    write(tmp_path, good, bad, "=nut/Data/Masks/Anomaly/0.png")
    assert sorted(reading(tmp_path / "nut")[0].values()) == ["Anomaly|", "Normal|"]
    (tmp_path / "nut/image_anno.csv").write_text(f"image,label\n{good},normal\n{bad},melted")
    result = api.inspect(tmp_path / "nut")
    assert (result.classes, result.problems) == ({"melted": 1, "normal": 1}, [])
    assert (result.layout, result.passed_over) == ("manifest", {"masks": 1})


@pytest.mark.parametrize(
    "name",
    [
        "/data/upload/1/7/a%20b.png",
        "/data/local-files/?d=lots/7/a%20b.png",
        "s3://bucket/7/a b.png?signed=1",
        "/mnt/gone/7/a b.png",
        "C:\\lots\\7\\a b.png",
    ],
)
def test_another_machines_path_is_found_under_the_manifest(tmp_path, name):
    (write(tmp_path, "7/a b.png") / "m.csv").write_text(f"image\n{name}")
    assert read_sources([tmp_path / "m.csv"]).table.path[0] == str(tmp_path / "7/a b.png")


LAYOUTS = ["{label}", "{split}/{label}", "set/{label}/{split}", "set/images/{label}", "{nested}"]
FOLDERS = ["set", "pit", "NG", "train", "Test", "runs", "images", "masks", "pool", "lot3", ".old"]
FILES = ["x.png", "0.jpg", "0_mask.png", "0.txt", "x.csv", "x.json", "x.xml", "x.yaml", "x.gif"]


def outcome(root):
    found = survey(source := read_sources([root]))
    rows = {row.image: (row.label, row.split) for row in found.table.itertuples()}
    summary = found.summary()
    files = sum(len(names) for _, _, names in os.walk(root))
    assert len(rows) + sum(summary["passed_over"].values()) + len(source.problems()) == files
    return rows, {*summary["notes"], *summary["classes"].items(), summary["unlabelled"]}


@given(
    layout=st.sampled_from(LAYOUTS),
    folders=st.lists(st.sampled_from(FOLDERS), max_size=3),
    file=st.sampled_from(FILES),
)
def test_a_stray_never_changes_other_files_without_a_word(layout, folders, file):
    with tempfile.TemporaryDirectory() as folder:
        for label, nested in (("good", "OK"), ("pit", "NG/pit"), ("dent", "NG/dent")):
            for number, split in enumerate(["train", "train", "val", "test"]):
                place = layout.format(label=label, nested=nested, split=split)
                write(root := Path(folder), f"{place}/{number}.png")
        before, said = outcome(root)
        write(root, stray := "/".join([*folders, file]))
        try:
            after, says = outcome(root)
        except UserError as error:
            refusal = str(error)
        else:
            refusal = ""
    if refusal:
        assert "can be read in two ways" in refusal
    elif stray not in after:
        assert after == before
    elif any(after[name][0] != label for name, (label, _) in before.items()):
        assert any(isinstance(word, str) for word in says - said)
    else:  # one more image may move the splits that we deal, and then the counts show it
        assert says != said
