"""A KLARF file with a stack goes through import, train and predict, and comes back classified."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from klarf_reader.klarf import Klarf

from defectfarm import api
from defectfarm.data.exports import without_apostrophes
from defectfarm.errors import UserError
from defectfarm.registry import batch
from tests.data.klarf_files import Defect, flat
from tests.helpers import QUICK_TRAINING, command, run_inline

LOOKUP = {11: "=dark", 205: "bright"}


@pytest.fixture(scope="module")
def lot(tmp_path_factory, shared_workspace):
    """Each defect's first page is noise, and its second shows the class."""
    folder, random = tmp_path_factory.mktemp("lot"), np.random.default_rng(0)
    codes = random.choice(list(LOOKUP), 120)
    pages = random.integers(50, size=(120, 2, 16, 16), dtype=np.uint8)
    pages[:, 1] += codes[:, None, None].astype(np.uint8)
    pages[-1, 1] = 128  # a blank image, which must go to review
    tifffile.imwrite(folder / "stack.tif", pages.reshape(-1, 16, 16), compression="lzw")
    defects = [Defect(code, (n, 0), images=[2 * n + 1, 2 * n + 2]) for n, code in enumerate(codes)]
    (folder / "known.000").write_text(flat({f"{w:02}": defects[w::10] for w in range(10)}, LOOKUP))
    unknown = [Defect(0, d.die, images=d.images) for d in defects] + [Defect(3)]
    (folder / "new.000").write_text(flat({"01": unknown}))
    api.import_dataset(folder / "known.000", name="lot", image=2)
    run = run_inline(QUICK_TRAINING | {"dataset": "lot", "size": 16, "epochs": 20})
    api.promote(run.id, "lot")
    api.review("lot", below=0.5, unfamiliar_share=0)
    yield folder, codes
    api.delete("models", "lot")


def test_the_copy_reads_back_with_the_fabs_codes(lot, tmp_path):
    folder, codes = lot
    result = command("predict", "lot", folder / "new.000", "--out", tmp_path / "out.000")
    assert result.returncode == 0, result.stderr
    marked = [answer["review"] for answer in api.predict("lot", folder / "new.000")["predictions"]]
    [wafer] = Klarf.load_from_file(tmp_path / "out.000").wafers
    assert [d.class_number for d in wafer.defects] == [*np.where(marked, 0, codes), 3]
    assert marked[-1]
    assert sum(marked) < 12


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_engineers_classes_stay_unless_overwritten_and_disagreements_are_counted(
    lot, tmp_path, overwrite
):
    folder, codes = lot
    other = sum(LOOKUP) - codes[2]
    given = [0, codes[1], other, 77]
    defects = [Defect(code, images=[2 * n + 1, 2 * n + 2]) for n, code in enumerate(given)]
    (tmp_path / "in.000").write_text(flat({"01": defects}, LOOKUP, stack=folder / "stack.tif"))
    line = ["predict", "lot", tmp_path / "in.000", "--out", tmp_path / "out.000", "--json"]
    result = json.loads(command(*line, *["--overwrite"] * overwrite).stdout)
    [wafer] = Klarf.load_from_file(tmp_path / "out.000").wafers
    expected = list(codes[:4]) if overwrite else [codes[0], *given[1:]]
    assert [defect.class_number for defect in wafer.defects] == expected
    counts = [result[key] for key in ("filled", "disagreements", "overwritten")]
    assert counts == [1, 2, 2 * overwrite]


@pytest.mark.parametrize("name", ["new.000", "stack.tif", "."])
def test_no_input_is_overwritten(lot, name):
    with pytest.raises(UserError, match=r"one of the inputs|must end in"):
        api.predict("lot", lot[0] / "new.000", out=lot[0] / name)


def test_csv_and_parquet_agree_and_a_label_is_no_formula(lot, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "_MOST_A_THREAD", 50)
    for name in ("a.csv", "a.parquet"):
        assert "predictions" not in api.predict(
            "lot", lot[0] / "new.000", out=tmp_path / name, listed=False
        )
    text, stored = (
        pd.read_csv(tmp_path / "a.csv", dtype=str),
        pd.read_parquet(tmp_path / "a.parquet"),
    )
    assert set(text.label) == {"'=dark", "bright"}
    assert without_apostrophes(text.label).tolist() == stored.label.tolist()
    assert text.defect_id.tolist() == stored.defect_id.tolist() == [f"{n + 1}" for n in range(120)]


def test_ray_gives_the_same_answers_in_the_same_order(lot, ray_cluster, monkeypatch):
    here = api.predict("lot", lot[0] / "new.000")
    monkeypatch.setattr(batch, "ROWS_WORTH_RAY", 1)
    monkeypatch.setattr("defectfarm.farm.predicting._ROWS_A_TASK", 16)
    monkeypatch.setattr("defectfarm.farm.predicting.answer_rows", None)  # nothing may run here
    assert api.predict("lot", lot[0] / "new.000") == here
