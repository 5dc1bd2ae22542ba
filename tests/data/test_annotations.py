import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from defectfarm import api
from defectfarm.data.ingest import text
from defectfarm.data.ingest.reading import read_sources
from defectfarm.errors import LimitError, UserError

# Three frames of 200 × 100: a.png has a pit and a scratch, b.png is empty and c.png is not done.
MARKS = [("a.png", "pit", 50, 20), ("a.png", "scratch", 150, 70)]


def voc(*objects, size=(200, 100), name="renamed.jpg"):
    shapes = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax>"
        f"<ymax>{d}</ymax></bndbox></object>"
        for label, a, b, c, d in objects
    )
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}</filename>{size}{shapes}</annotation>"


def task(name, *annotations):
    data = {"image": f"/data/upload/3/0a1b2c3d-{name}"}
    return {"data": data, "annotations": [{"result": list(one)} for one in annotations]}


BOX = {"x": 20, "y": 10, "width": 10, "height": 20, "rectanglelabels": ["pit"]}
POLYGON = {"points": [[70, 60], [80, 60], [75, 80]], "polygonlabels": ["scratch"]}
COCO = {
    "images": [
        {"id": n, "file_name": f"{x}.png", "width": 200, "height": 100} for n, x in enumerate("ab")
    ],
    "categories": [{"id": 7, "name": "pit"}, {"id": 2, "name": "scratch"}],
    "annotations": [
        {"image_id": 0, "category_id": 7, "bbox": [40, 10, 20, 20]},
        {
            "image_id": 0,
            "category_id": 2,
            "bbox": [],
            "segmentation": [[140, 60, 160, 60, 150, 80]],
        },
    ],
}
EXPORTS = {
    "YOLO": {
        "data.yaml": "names:\n  0: pit\n  1: scratch\n",
        "labels/a.txt": "0 0.25 0.2 0.1 0.2\n1 0.7 0.6 0.8 0.6 0.75 0.8\n",
        "labels/b.txt": "",
    },
    "COCO": {"annotations/instances.json": json.dumps(COCO)},
    "Pascal VOC": {
        "Annotations/a.xml": voc(("pit", 40, 10, 60, 30), ("scratch", 140, 60, 160, 80)),
        "Annotations/b.xml": voc(),
    },
    "CVAT": {
        "annotations.xml": '<?xml version="1.0"?><annotations><version>1.1</version>'
        '<image name="a.png" width="200" height="100">'
        '<box label="pit" xtl="40" ytl="10" xbr="60" ybr="30"/>'
        '<polyline label="scratch" points="140,60;160,80"/></image>'
        '<image name="b.png" width="200" height="100"/></annotations>'
    },
    "Label Studio": {
        "export.json": json.dumps(
            [task("a.png", [{"value": BOX}, {"value": POLYGON}]), task("b.png", []), task("c.png")]
        )
    },
}


def save(root, files, images=("a.png", "b.png", "c.png"), change=str.encode):
    for seed, name in enumerate(images):
        (path := root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            pixels = np.random.default_rng(seed).integers(256, size=(100, 200), dtype=np.uint8)
            Image.fromarray(pixels).save(path)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(change(content))
    return root


def rows(source, **options):
    found = read_sources([source], **options)
    assert found.problems() == []
    table = found.table.assign(image=found.table.image.str.removeprefix("images/"))
    return [tuple(row) for row in table[["image", "label", "pixel_x", "pixel_y"]].to_numpy()]


@pytest.mark.parametrize("layout", EXPORTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_format_gives_the_same_defects(tmp_path, layout, encoding):
    save(tmp_path, EXPORTS[layout], change=lambda t: t.replace("\n", "\r\n").encode(encoding))
    *marks, empty = rows(tmp_path)
    assert marks == MARKS
    assert empty in [("b.png", "good", x, y) for _, _, x, y in MARKS]
    result = api.inspect(tmp_path)
    assert (result.layout, sum(result.passed_over.values())) == (layout, 1)
    assert rows(tmp_path / next(iter(EXPORTS[layout])))[:2] == MARKS


def test_good_frames_lie_where_defects_do(tmp_path):
    files = {f"labels/{n}.txt": f"0 0.{n + 1} 0.9 0.1 0.1" if n < 4 else "" for n in range(40)}
    found = rows(save(tmp_path, files, [f"{n}.png" for n in range(40)]))
    good, defects = ({row[2:] for row in found if row[1] == label} for label in ("good", "0"))
    assert len(good) > 1
    assert good <= defects
    assert rows(tmp_path, to_predict=True) == found


@pytest.mark.parametrize(
    "files",
    [
        {f"labels/{name}.txt": "0 .5 .5 .1 .1" for name in ("fit/1", "val/1")}
        | {"data.yaml": "train: ../images/fit\nval: images/val\ntest:\nnames: [pit]"},
        {f"xml/{name}.xml": voc(("pit", 0, 0, 9, 9)) for name in ("fit/1", "val/1")}
        | {"ImageSets/train.txt": "images/fit/1.png\n"},
    ],
)
def test_splits_come_from_folders_and_lists(tmp_path, files):
    table = read_sources([save(tmp_path, files, ["fit/1.png", "val/1.png"])]).table
    assert dict(zip(table.image, table.split, strict=True)) == {
        "images/fit/1.png": "train",
        "images/val/1.png": "validation",
    }


def test_coco_files_of_two_splits_may_use_the_same_names(tmp_path):
    files = {f"annotations/instances_{s}2017.json": json.dumps(COCO) for s in ("train", "val")}
    images = [f"{split}2017/{name}.png" for split in ("train", "val") for name in "ab"]
    table = read_sources([save(tmp_path, files, images)]).table
    assert table.split.tolist() == ["train"] * 3 + ["validation"] * 3
    assert table.image.str.contains("train").tolist() == [True] * 3 + [False] * 3


def test_label_studio_turns_a_box_about_its_corner(tmp_path):
    result = {"value": BOX | {"rotation": 90}, "original_width": 200, "original_height": 100}
    save(tmp_path, {"e.json": json.dumps([task("a.png", [result])])}, ["a.png"])
    [(_, _, x, y)] = rows(tmp_path)
    assert (x, y) == pytest.approx((30, 20), abs=1)


@pytest.mark.parametrize(
    "files",
    [
        {
            "e.json": json.dumps(
                [task("a.png", [{"value": {"choices": ["pit"]}}]), task("b.png", [])]
            )
        },
        {
            "e.json": json.dumps(
                [{"image": "a.png", "choice": "pit", "annotation_id": 1}, {"image": "b.png"}]
            )
        },
        {
            "e.xml": '<annotations><image name="a.png"><tag label="pit"/></image>'
            '<image name="b.png"/></annotations>'
        },
    ],
)
def test_among_whole_frame_labels_an_untagged_frame_is_not_good(tmp_path, files):
    found = rows(save(tmp_path, files))
    assert [row[:2] for row in found] == [("a.png", "pit"), ("b.png", "")]
    assert np.isnan([row[2] for row in found]).all()


def test_a_frame_that_was_scaled_since_keeps_its_places(tmp_path):
    save(tmp_path, {"a.xml": voc(("pit", 80, 20, 120, 60), size=(400, 200))})
    assert rows(tmp_path) == MARKS[:1]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"a.txt": "2 .5 .5 .1 .1", "classes.txt": "pit"}, "the class 2 is not among the names"),
        ({"a.txt": "0 50 20 10 10"}, "not shares of the frame"),
        ({"a.txt": "0 .5 .5 .1 .1 .93"}, "5 numbers are neither a box nor a polygon"),
        ({"a.xml": voc(("pit", 1, 1, 9, 9), size=(100, 200))}, "turned or cut since"),
        ({"a.xml": voc(("pit", 300, 1, 309, 9))}, "a pit is outside"),
        ({"a.xml": voc(("pit", "nan", 1, 9, 9))}, "an object cannot be read"),
        ({"a.xml": voc()[:-5]}, "the XML is damaged"),
        ({"a.xml": voc(), "z.xml": voc()}, "its image is not in the folder"),
        ({"0.xml": voc(), "a.xml": voc()}, "its image is not in the folder"),
        (
            {"e.json": json.dumps([task("a.png", [{"value": BOX}], [{"value": POLYGON}])])},
            "2 annotations, which differ",
        ),
    ],
)
def test_a_bad_annotation_is_a_problem_of_its_image(tmp_path, files, problem):
    assert problem in read_sources([save(tmp_path, files)]).problems()[0]


def test_a_list_of_a_split_that_cannot_be_read_is_never_passed_over(tmp_path):
    (save(tmp_path, EXPORTS["Pascal VOC"]) / "val.txt").write_bytes("a\ngröße\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"val\.txt, row 2"):
        read_sources([tmp_path])
    assert "validation" in set(read_sources([tmp_path], encoding="cp1252").table.split)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (EXPORTS["YOLO"] | EXPORTS["COCO"], "both list images/"),
        (EXPORTS["YOLO"] | {"classes.txt": "scratch\npit"}, "name the classes differently"),
        ({"e.json": json.dumps(COCO)[:-9]}, "cannot be read as COCO"),
        ({"e.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
        ({"e.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>'}, "entities"),
    ],
)
def test_a_bad_export_is_refused(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        read_sources([save(tmp_path, files)])


def test_another_encoding_is_refused_until_it_is_named(tmp_path):
    files = {"a.txt": "0 .25 .2 .1 .1", "classes.txt": "5 µm"}
    save(tmp_path, files, change=lambda content: content.encode("cp1252"))
    with pytest.raises(UserError, match="--encoding"):
        rows(tmp_path)
    assert rows(tmp_path, encoding="cp1252") == [("a.png", "5 µm", 50, 20)]


def test_a_microscopes_text_files_are_not_annotations(tmp_path):
    result = api.inspect(save(tmp_path, {"images/a.txt": "$CM_MAG 5000\n"}))
    assert (result.layout, result.unlabelled) == ("images", 3)


def test_an_export_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 100)
    with pytest.raises(LimitError):
        read_sources([save(tmp_path, EXPORTS["COCO"])])


PIECES = st.sampled_from(
    [
        *'[]{}<>"-,;\n\0é',
        "null",
        "[]",
        "1e999",
        "1e308",
        "nan",
        "9" * 400,
        "[" * 2000,
        "\\ud800",
        "",
    ]
)


@pytest.mark.parametrize("layout", EXPORTS)
@given(data=st.data())
def test_a_damaged_export_gives_rows_or_a_named_cause(tmp_path, layout, data):
    files = dict(EXPORTS[layout])
    for _ in range(data.draw(st.integers(1, 3))):
        content = files[name := data.draw(st.sampled_from(sorted(files)))]
        at = data.draw(st.integers(0, len(content)))
        files[name] = (
            content[:at] + data.draw(PIECES) + content[at + data.draw(st.integers(0, 4)) :]
        )
    with suppress(UserError):
        table = read_sources([save(tmp_path, files)]).table
        placed = table[(table.problem == "") & table.pixel_x.notna()]
        assert (placed.pixel_x.between(0, 199) & placed.pixel_y.between(0, 99)).all()
