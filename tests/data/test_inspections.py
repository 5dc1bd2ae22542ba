"""One wafer that was inspected twice, and one folder that two lots' paths lead to."""

import re

import numpy as np
import pandas as pd
import pytest
import tifffile

from defectfarm import api
from defectfarm.active.spatial import WaferMap
from defectfarm.data.ingest.reading import read_sources
from defectfarm.data.store.datasets import Dataset
from defectfarm.monitoring.wafer_clusters import inspections
from defectfarm.reports.wafers import wafer_sections
from tests.data.klarf_files import Defect, flat, nested
from tests.helpers import write_image


def klarf(path, reach=30, wafer="01", step="step", time="03:04:05", write=flat):
    """Two clusters of six, one of three that a second copy would complete, and two lone defects."""
    dies = [(0, 0)] * 6 + [(20, 0)] * 6 + [(0, 20)] * 3 + [(reach, reach), (-reach, -reach)]
    defects = [Defect(1, die, (n, n), [n + 1]) for n, die in enumerate(dies)]
    text = write({wafer: defects}, stack=f"{path.stem}.tif")
    text = text.replace('"step"', f'"{step}"').replace("03:04:05", time)
    path.write_text(text.replace("Field DiePitch", f'Field StepID 1 {{"{step}"}}\nField DiePitch'))
    pages = np.random.default_rng(list(path.name.encode())).integers(256, size=(len(dies), 8, 8))
    tifffile.imwrite(path.with_suffix(".tif"), pages.astype(np.uint8))
    return path


def maps(*paths):
    return wafer_sections(inspections(read_sources(paths).table, None), [], {})[1][0].blocks[0].rows


@pytest.mark.parametrize("write", [flat, nested])
@pytest.mark.parametrize("change", [{"step": "etch"}, {"time": "09:00:00"}, {}])
def test_each_inspection_has_its_own_map(tmp_path, change, write):
    first = klarf(tmp_path / "a.000", write=write)
    [alone] = maps(first)
    both = maps(first, klarf(tmp_path / "b.000", write=write, **change))
    assert (alone[0], alone[1], alone[3]) == ("L1/01", "17", "2")
    assert [row[1:] for row in both] == [alone[1:]] * 2
    assert both[0][0] != both[1][0]


def test_two_steps_in_one_file_have_two_maps(tmp_path):
    first, second = (klarf(tmp_path / "a.000", step=step).read_text() for step in ("litho", "etch"))
    again = second[second.index("DefectList") :]
    (tmp_path / "a.000").write_text(first.replace("EndOfFile;", f'StepID "etch";\n{again}'))
    assert [row[1] for row in maps(tmp_path / "a.000")] == ["17", "17"]


def test_other_files_do_not_change_a_wafers_clusters(tmp_path):
    first, wide = klarf(tmp_path / "a.000"), klarf(tmp_path / "b.000", 900, "02")
    assert maps(first, wide)[0] == maps(first)[0]


def test_a_data_set_keeps_two_inspections_apart_and_in_one_block(tmp_path, workspace):
    api.import_dataset(klarf(tmp_path / "a.000"), name="lot")
    api.import_dataset(klarf(tmp_path / "b.000", step="etch"), name="lot", add=True)
    table = Dataset.open("lot").table
    assert np.bincount(WaferMap.of(table).wafers).tolist() == [17, 17]
    assert table.block.nunique() == 1


def test_a_manifest_tells_inspections_apart_by_their_step(tmp_path):
    rows = {"image": "a.png", "wafer": "W", "x": [1, 2], "y": [1, 2], "Step": ["etch", "litho"]}
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    assert [row[0] for row in maps(tmp_path / "a.csv")] == ["W, etch", "W, litho"]


def problems(folder, *names):
    (folder / "m.csv").write_text("\n".join(["image", *names]))
    return [
        int(re.search(r"row (\d)", text)[1]) for text in api.inspect(folder / "m.csv")["problems"]
    ]


def test_two_lots_paths_that_lead_to_one_folder_are_problems(tmp_path):
    for number in range(3):
        write_image(tmp_path / f"images/{number}.png", number)
    seven, eight = r"C:\lots\7\images", r"C:\lots\8\images"
    names = rf"{seven}\1.png", rf"{eight}\1.png", rf"{eight}\2.png", "images/0.png"
    assert problems(tmp_path, *names) == [2, 3, 4]
    assert problems(tmp_path, names[0], names[0].replace("C:", "c:"), "./images/1.png") == []


def test_two_klarf_files_whose_stacks_lead_to_one_file_are_problems(tmp_path):
    write_image(tmp_path / "stack.tif")
    for lot in "78":
        text = flat({"01": [Defect(images=[1])]}, lot=lot, stack=rf"C:\lots\{lot}\stack.tif")
        (tmp_path / f"{lot}.000").write_text(text)
    assert ["both lead to" in text for text in api.inspect(tmp_path)["problems"]] == [True] * 2


def scattered(rng, count, cluster=None):
    dies = rng.integers(-20, 20, (count, 2)).tolist() + [cluster] * 8 * bool(cluster)
    return [Defect(1, die, rng.integers(4000, size=2).tolist()) for die in dies]


def test_a_cluster_on_every_wafer_is_named_and_chance_ones_are_not(tmp_path):
    rng = np.random.default_rng(0)
    for name, cluster, expected in (("same", (-8, -12), 1), ("none", None, 0)):
        wafers = {f"{n}": scattered(rng, 300, cluster) for n in range(12)}
        (file := tmp_path / f"{name}.000").write_text(flat(wafers))
        said, sections = wafer_sections(inspections(read_sources([file]).table, None), [], {})
        assert len(said) == expected
        assert all(re.match(r"All 12 wafers .* near \(−3\d, −7\d\) mm", text) for text in said)
    assert sections[0].blocks[0].rows[0][-2:] == ["100.0", "3"]
