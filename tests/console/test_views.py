"""The labelling page of a data set with references. No model is trained, so it needs no Ray."""

import base64

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from defectfarm import api
from defectfarm.console.campaign import Campaign
from defectfarm.data import images
from defectfarm.data.store.datasets import Dataset
from tests.console.engineer import CROP, Engineer, without_ray
from tests.helpers import QUICK_LABELLING, write_image


@pytest.fixture
def lot(tmp_path, workspace):
    names = {c: [f"{c}-{n}.png" for n in range(12)] for c in ("image", "reference", "image.top")}
    for name in np.ravel(list(names.values())):
        write_image(tmp_path / name, list(name.encode()), (16, 16))
    pd.DataFrame(names).to_csv(tmp_path / "views.csv", index=False)
    api.import_dataset(tmp_path / "views.csv", name="lot")
    return Dataset.open("lot")


def test_the_page_shows_every_view_even_those_that_the_model_does_not_take(lot, browser):
    with without_ray(Campaign.open("lot", [*QUICK_LABELLING, "views=defect"])) as address:
        ana = Engineer(browser, address, "Ana", {})
        for _ in range(2):
            row = lot.table.id.tolist().index(ana.shown())
            expect(ana.page.locator(".crops button")).to_have_text(["defect", "reference", "top"])
            expect(top := ana.page.get_by_alt_text("The view top")).to_be_visible()
            shown = images.decode(base64.b64decode(top.get_attribute("src").partition(",")[2]))
            np.testing.assert_equal(shown, lot.frame_reader()(row, "top"))
            ana.press("s")
            expect(ana.page.locator(CROP)).not_to_have_attribute("data-id", lot.table.id[row])
        assert ana.outside == []
        ana.page.close()


def test_a_batch_has_each_defects_views_side_by_side(lot, tmp_path):
    file = api.send_batch("lot", tmp_path / "batch", *QUICK_LABELLING, count=3)["batch"]
    sent = [images.decode((tmp_path / "batch" / n).read_bytes()) for n in pd.read_csv(file).image]
    assert [image.shape for image in sent] == [(16, 48, 1)] * 3
