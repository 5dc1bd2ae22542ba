"""Several images of one defect: how they are read, aligned and augmented."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

from defectfarm import api
from defectfarm.data.preprocessing import Preprocessing
from defectfarm.data.store.datasets import Dataset
from defectfarm.errors import UserError
from defectfarm.training.augmentation import DRAWS, augment
from tests.data.klarf_files import Defect, flat, nested
from tests.helpers import write_image

pytestmark = pytest.mark.usefixtures("workspace")
WITH_REFERENCE = Preprocessing(crop=32, size=32, channels=1, views=("defect", "reference"))
seeds, shifts = st.integers(0, 999), st.integers(-3, 3)


def write_manifest(folder, *columns, first=0):
    """Returns the file, and each column's images."""
    names = {c: [f"{c}-{first + row}.png" for row in range(4)] for c in ("image", *columns)}
    pixels = {
        column: np.stack([write_image(folder / name, list(name.encode())) for name in files])
        for column, files in names.items()
    }
    pd.DataFrame(names).to_csv(folder / "views.csv", index=False)
    return folder / "views.csv", pixels


def stored_views():
    dataset = Dataset.open("lot")
    preprocessing = dataset.preprocessing("frame", 24)
    views = preprocessing.by_view(dataset.pixels(preprocessing))
    return {name: view[..., 0] for name, view in zip(preprocessing.views, views, strict=True)}


def test_a_manifests_image_columns_become_views_in_order_of_name(tmp_path):
    file, pixels = write_manifest(tmp_path, "image.Top", "image.left")
    api.import_dataset(file, name="lot")
    assert list(stored_views()) == ["defect", "left", "top"]
    np.testing.assert_equal(
        stored_views(),
        {"defect": pixels["image"], "left": pixels["image.left"], "top": pixels["image.Top"]},
    )


@pytest.mark.parametrize("column", ["reference", "Reference", "image.reference"])
def test_a_reference_column_is_a_view_and_is_stored_as_it_came(tmp_path, column):
    file, pixels = write_manifest(tmp_path, column)
    api.import_dataset(file, name="lot")
    read = Dataset.open("lot").frame_reader()
    np.testing.assert_equal([read(row, "reference")[..., 0] for row in range(4)], pixels[column])


def test_a_reference_column_that_names_no_images_is_metadata(tmp_path):
    file, _ = write_manifest(tmp_path)
    pd.read_csv(file).assign(reference="ticket 7").to_csv(file, index=False)
    api.import_dataset(file, name="lot")
    dataset = Dataset.open("lot")
    assert (dataset.record.views, set(dataset.table["meta.reference"])) == (
        ["defect"],
        {"ticket 7"},
    )


@pytest.mark.parametrize(
    ("cell", "cause"), [("", "the view 'top' is missing"), ("gone.png", "top: ")]
)
def test_a_row_that_lacks_a_view_is_named(tmp_path, cell, cause):
    file, _ = write_manifest(tmp_path, "image.top")
    pd.read_csv(file).replace("image.top-1.png", cell).to_csv(file, index=False)
    with pytest.raises(UserError, match=f"row 3: .*{cause}"):
        api.import_dataset(file, name="lot")
    api.import_dataset(file, name="lot", skip_bad_rows=True)
    assert len(stored_views()["top"]) == 3


def test_added_rows_need_the_data_sets_views(tmp_path):
    api.import_dataset(write_manifest(tmp_path, "image.top")[0], name="lot")
    with pytest.raises(UserError, match=r"view 'top' is needed.*image\.top"):
        api.import_dataset(write_manifest(tmp_path, first=4)[0], name="lot", add=True)
    file, pixels = write_manifest(tmp_path, "image.top", first=4)
    api.import_dataset(file, name="lot", add=True)
    np.testing.assert_equal(stored_views()["top"][4:], pixels["image.top"])


def test_a_view_that_is_asked_for_and_absent_is_named(tmp_path):
    api.import_dataset(write_manifest(tmp_path, "reference")[0], name="lot")
    with pytest.raises(UserError, match=r"no view 'referense'\. Did you mean 'reference'"):
        Dataset.open("lot").preprocessing("frame", 24, ["referense"])
    with pytest.raises(UserError, match=r"needs the view 'reference'.*image\.reference"):
        WITH_REFERENCE.apply(texture(0))


def write_klarf(folder, write=flat, last=(7, 8, 9)):
    """Three defects. Returns the file, and the stack's pages."""
    lists = [(1, 2, 3), (4, 5, 6), last]
    defects = [Defect(1, (n, 0), images=list(pages)) for n, pages in enumerate(lists)]
    (folder / "lot.000").write_text(write({"01": defects}))
    pages = np.random.default_rng(0).integers(256, size=(9, 24, 24), dtype=np.uint8)
    tifffile.imwrite(folder / "stack.tif", pages)
    return folder / "lot.000", pages


@pytest.mark.parametrize(
    ("write", "image", "places"),
    [
        (flat, None, {"defect": 0, "2": 1, "3": 2}),
        (nested, None, {"defect": 0, "view 1": 1, "view 2": 2}),
        (flat, 2, {"defect": 1}),
        (flat, ["3", "1"], {"defect": 2, "1": 0}),
        (nested, ["1", "top=view 2"], {"defect": 0, "top": 2}),
    ],
)
def test_klarf_gives_every_image_or_those_that_are_chosen(tmp_path, write, image, places):
    file, pages = write_klarf(tmp_path, write)
    api.import_dataset(file, name="lot", image=image)
    np.testing.assert_equal(stored_views(), {view: pages[n::3] for view, n in places.items()})


def test_klarf_images_that_some_defects_lack_are_left_out_or_refused(tmp_path):
    file, _ = write_klarf(tmp_path, last=(7,))
    with pytest.raises(UserError, match="'top' is missing: none of the defect's 1 images is '2'"):
        api.import_dataset(file, name="lot", image=["1", "top=2"])
    notes = api.import_dataset(file, name="lot")["notes"]
    assert list(stored_views()) == ["defect"]
    assert any("several images are listed for 2 defects" in note for note in notes)


def texture(seed):
    blocks = np.random.default_rng(seed).integers(60, 180, (32, 32, 1), dtype=np.uint8)
    return blocks.repeat(2, 0).repeat(2, 1)


@given(seeds, shifts, shifts, st.floats(0.8, 1.25), st.integers(-25, 25))
def test_a_shifted_and_relit_reference_differs_only_at_the_defect(seed, down, right, gain, offset):
    frame = texture(seed)
    reference = (np.roll(frame, (down, right), (0, 1)) * gain + offset).round().astype(np.uint8)
    frame[30:34, 30:34] = 255
    crop = WITH_REFERENCE.apply(frame, (32, 32), {"reference": reference}).astype(int)
    difference, is_defect = np.abs(crop[..., 0] - crop[..., 1]), crop[..., 0] == 255
    assert difference[is_defect].min() > 60
    assert difference[~is_defect].max() <= 8


@given(seeds)
def test_another_detectors_view_is_cut_as_it_is(seed):
    frame, top = texture(seed), np.roll(texture(seed), 2, 0) // 2
    preprocessing = WITH_REFERENCE.model_copy(update={"views": ("defect", "top")})
    crop = preprocessing.apply(frame, (20, 40), {"top": top})
    np.testing.assert_equal(preprocessing.by_view(crop), [frame[24:56, 4:36], top[24:56, 4:36]])


@given(seeds, st.sampled_from([1, 3]), st.integers(2, 3), st.booleans())
def test_augmentation_does_to_each_view_what_it_does_to_one(seed, channels, count, turns):
    stream = torch.Generator().manual_seed(seed)
    views = torch.rand(count, 4, channels, 16, 16, generator=stream)
    draws = torch.rand(4, DRAWS, generator=stream)
    together = augment(torch.cat([*views], 1), draws, turns, count)
    torch.testing.assert_close(together, torch.cat([augment(v, draws, turns) for v in views], 1))
    assert not torch.allclose(together[:, :channels], views[0])
